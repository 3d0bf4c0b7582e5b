package lifecycle

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"gracebridge/internal/config"
	"gracebridge/internal/nodeapi"
)

// instantHost ends each drain at once, and stays up after one that should reboot it.
type instantHost struct {
	Host
	calls   []string
	resumed bool
}

func (h *instantHost) ResumedSince(time.Duration) bool { return h.resumed }

func (*instantHost) Hold(nodeapi.Request) error { return nil }

func (h *instantHost) Begin(_ context.Context, r nodeapi.Request) error {
	h.calls = append(h.calls, string(r.Action))
	return nil
}

func (h *instantHost) Finish(_ context.Context, r nodeapi.Request) (bool, error) {
	if r.Action == nodeapi.Resume {
		h.calls = append(h.calls, string(r.Action))
	}
	return r.Action != nodeapi.Reboot, nil
}

// heldNode has a request that is held before its reboot and after it.
type heldNode struct {
	*Machine
	t      *testing.T
	host   *instantHost
	uptime time.Duration
}

func newHeldNode(t *testing.T) *heldNode {
	n := &heldNode{t: t, host: &instantHost{}}
	n.Machine = &Machine{Paths: config.PathsUnder(t.TempDir()), Host: n.host, Uptime: func() time.Duration { return n.uptime }}
	n.boot("1")
	request := nodeapi.Request{FormatVersion: 1, ID: "a", Action: nodeapi.Reboot, BootID: "1"}
	request.Holds = []nodeapi.HoldPoint{nodeapi.BeforeReboot, nodeapi.AfterBoot}
	n.memory.Requests.activate(request)
	n.memory.Requests.Answer = nodeapi.Answer{ID: "a", Status: nodeapi.Accepted}
	_ = n.host.Begin(t.Context(), n.memory.Requests.part())
	n.pass(0)
	return n
}

func (n *heldNode) boot(id string) {
	file := n.Paths.Host("/proc/sys/kernel/random/boot_id")
	_ = os.MkdirAll(filepath.Dir(file), 0o755)
	if err := os.WriteFile(file, []byte(id), 0o600); err != nil {
		n.t.Fatal(err)
	}
	n.uptime = time.Minute
}

// comeBack ends with the node fit to be uncordoned.
func (n *heldNode) comeBack() {
	n.boot("2")
	n.pass(10 * time.Minute)
	n.memory.Requests.reach(afterBoot, n.uptime)
}

// pass also restarts the daemon, as an upgrade may.
func (n *heldNode) pass(d time.Duration) {
	n.store()
	n.Load()
	n.uptime += d
	n.finishRequest(n.t.Context())
}

func (n *heldNode) write(change func(*nodeapi.Request)) {
	request := *n.memory.Requests.Active
	change(&request)
	_ = n.amend(request.Encode())
	n.pass(0)
}

func TestANodeWaitsForTheOperatorsCommands(t *testing.T) {
	pin := func(r *nodeapi.Request) { r.Pinned = true }
	letGo := func(r *nodeapi.Request) { r.Holds = r.Holds[1:] }
	const almost, week = nodeapi.HoldTime - time.Second, 7 * 24 * time.Hour
	for name, test := range map[string]struct {
		happens func(*heldNode)
		want    string
	}{
		"it is drained":      {func(n *heldNode) { n.pass(almost) }, "[drain] accepted drained"},
		"nobody renews that": {func(n *heldNode) { n.pass(nodeapi.HoldTime) }, "[drain resume] failed "},
		"someone does": {func(n *heldNode) {
			n.pass(almost)
			n.write(func(r *nodeapi.Request) { r.Renewals++ })
			n.pass(almost)
		}, "[drain] accepted drained"},
		"its upgrade has begun": {func(n *heldNode) {
			n.write(pin)
			n.write(func(r *nodeapi.Request) { r.Pinned = false })
			n.pass(week)
		}, "[drain] accepted drained"},
		"and it goes down": {func(n *heldNode) {
			n.write(func(r *nodeapi.Request) { r.Pinned, r.Holds = true, r.Holds[:1] })
			n.comeBack()
			n.pass(week)
		}, "[drain] accepted booted"},
		"or is resumed on the node": {func(n *heldNode) {
			n.write(pin)
			n.host.resumed = true
			n.pass(0)
		}, "[drain] failed "},
		"it has rebooted": {func(n *heldNode) {
			n.write(letGo)
			n.comeBack()
			n.pass(almost)
		}, "[drain reboot] accepted booted"},
		"and nobody checks it": {func(n *heldNode) {
			n.write(letGo)
			n.comeBack()
			n.pass(nodeapi.HoldTime)
		}, "[drain reboot] done "},
		"or its check has failed": {func(n *heldNode) {
			n.write(letGo)
			n.comeBack()
			n.write(pin)
			n.pass(week)
		}, "[drain reboot] accepted booted"},
		"or has passed": {func(n *heldNode) {
			n.write(letGo)
			n.comeBack()
			n.write(pin)
			n.write(letGo)
		}, "[drain reboot] done "},
	} {
		n := newHeldNode(t)
		test.happens(n)
		r := n.memory.Requests
		if got := fmt.Sprint(n.host.calls, " ", r.Answer.Status, " ", r.held(n.bootID()).Point); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
