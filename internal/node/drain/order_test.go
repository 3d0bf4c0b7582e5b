package drain

import (
	"strings"
	"testing"
	"time"

	"gracebridge/internal/config"
	"gracebridge/internal/plan"
)

func server() fakeContainer { return fakeContainer{name: "last/web-server", grace: 30, need: second} }

// stayingClient has a CSI volume and no controller.
func stayingClient() fakeContainer {
	return fakeContainer{name: "bare-db", grace: 60, need: 40 * second}
}

func TestAPlannedDrainEndsNoServerBeforeItsClients(t *testing.T) {
	onFakeClock(t, "a pod without a volume holds no later phase back", func(t *testing.T) {
		c := newFakeCluster(barePod(), server())
		requireClean(t, c.run(c.plannedRequest(0)))
		c.requireOrder(t, "kubelet-ended last/web-server", "stop kubelet", "signal bare")
	})
	onFakeClock(t, "a Job writes its checkpoint first", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "job", grace: 60, need: 25 * second, code: 1}, server())
		requireClean(t, c.run(c.plannedRequest(0)))
		c.requireAt(t, 25*second, "evict", "last/web-server")
	})
	onFakeClock(t, "a client that stays has its volume released first", func(t *testing.T) {
		c := newFakeCluster(stayingClient(), server())
		requireClean(t, c.run(c.plannedRequest(0)))
		c.requireOrder(t, "stop kubelet", "signal bare-db", "unstage /pv-bare-db", "evict last/web-server", "signal last/web-server")
	})
	onFakeClock(t, "the later eviction waits for its budget, and takes no time from the pods after it", func(t *testing.T) {
		c := newFakeCluster(stayingClient(), server(), fakeContainer{name: "last/daemon", grace: 600, need: 9 * time.Minute})
		c.guarded = func(name string) bool { return name == server().name && !c.after(2*time.Hour)() }
		requireClean(t, c.run(c.plannedRequest(0)))
		c.requireAt(t, 2*time.Hour, "evict", "last/web-server")
		c.requireNo(t, "delete")
	})
	onFakeClock(t, "and fails at its timeout, with the way to the API server open", func(t *testing.T) {
		c := newFakeCluster(stayingClient(), server(), fakeContainer{name: "late/static-proxy", grace: 30})
		c.guarded = func(name string) bool { return name == server().name }
		requireTimedOut(t, c.run(c.plannedRequest(5*time.Minute)), "last/web-server: its eviction was refused")
		c.require(t, "0s signal bare-db")
		c.requireNo(t, "delete", "sign-off")
	})
	onFakeClock(t, "with kubelet running, the server is left with its client", func(t *testing.T) {
		c := newFakeCluster(stayingClient(), webPod(), server())
		r := c.run(keepingKubelet(c.plannedRequest(0)))
		requireClean(t, r)
		c.requireLeft(t, "bare-db", "last/web-server")
		if notes := strings.Join(r.Notes, ""); !strings.Contains(notes, "bare-db stays and has a network volume") {
			t.Errorf("got the notes %q, want one that names the client", notes)
		}
	})
}

func TestAPlannedDrainCompletesWhereKubectlDrainDoes(t *testing.T) {
	for name, client := range map[string]fakeContainer{"selects the node": dbPod(), "stays": stayingClient()} {
		onFakeClock(t, "Longhorn keeps a budget until a client that "+name+" has ended", func(t *testing.T) {
			c := newFakeCluster(client, fakeContainer{name: "last/manager", grace: 30})
			c.editFacts(client.name, func(f *plan.Facts) { f.Pin = plan.SelectsNode })
			c.editFacts("last/manager", func(f *plan.Facts) {
				f.Controller, f.NeverRestarts, f.Role, f.Pin = "InstanceManager.longhorn.io", true, config.Storage, plan.NamesNode
			})
			c.guarded = func(name string) bool { return name == "last/manager" && len(c.inUse) > 0 }
			requireClean(t, c.run(c.plannedRequest(30*time.Minute)))
			c.requireOrder(t, "signal "+client.name, "signal last/manager")
		})
	}
	onFakeClock(t, "Rook frees the second OSD once the first is down", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "last/web-osd0", grace: 30}, fakeContainer{name: "last/web-osd1", grace: 30})
		for name := range c.containers {
			c.editFacts(name, func(f *plan.Facts) { f.Pin, f.HostPaths = plan.SelectsNode, []string{"rook"} })
		}
		c.guarded = func(name string) bool { return name == "last/web-osd1" && len(c.pods) == 2 }
		requireClean(t, c.run(c.plannedRequest(30*time.Minute)))
		c.requireOrder(t, "kubelet-ended last/web-osd0", "evict last/web-osd1")
	})
}
