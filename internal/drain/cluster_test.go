package drain

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/wait"
)

// slowCluster logs each write when it lands.
type slowCluster struct {
	*fakeNode
	latency time.Duration
}

func (c slowCluster) write(ctx context.Context, verb, object string) error {
	if wait.For(ctx, c.latency) {
		c.set(func() { c.log(verb, object) })
	}
	return ctx.Err()
}

func (c slowCluster) MarkNotReady(ctx context.Context, _ string) error {
	return c.write(ctx, "not-ready", "node")
}

func (c slowCluster) Withdraw(ctx context.Context, pod journal.Pod) error {
	return c.write(ctx, "withdraw", pod.Name)
}

func (c slowCluster) HandOver(ctx context.Context, pod journal.Pod, _ map[string]int32) (bool, error) {
	return true, c.write(ctx, "hand-over", pod.Name)
}

func (n *fakeNode) drainInCluster(latency, limit time.Duration, handOver bool) {
	request := n.request(time.Hour)
	request.HandOver = handOver
	n.serve(context.Background(), request, func(d *Drain) { d.Cluster, d.APIServerTimeout = slowCluster{n, latency}, limit })
}

func TestWhatTheClusterIsTold(t *testing.T) {
	run := func(latency, limit time.Duration, handOver bool) *fakeNode {
		n := newFakeNode(
			fakeContainer{name: "a", grace: 30, hook: execHook("5s")},
			fakeContainer{name: "b", grace: 30, need: 10 * second},
			fakeContainer{name: "late/c", grace: 30},
		)
		n.drainInCluster(latency, limit, handOver)
		return n
	}
	onFakeClock(t, "traffic goes first, and each pod is handed over as it stops", func(t *testing.T) {
		run(second, time.Minute, true).require(t, "1s not-ready node", "1s withdraw a", "1s withdraw b", "1s hook a", "1s signal b", "6s signal a",
			"7s hand-over a", "12s hand-over b", "13s withdraw late/c", "13s signal late/c", "14s hand-over late/c")
	})
	onFakeClock(t, "a pod with a volume is handed over only once that is unmounted", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 30}, fakeContainer{name: "b", grace: 30, need: 10 * second}, fakeContainer{name: "c", grace: 30})
		n.mounts = map[string]string{"/a": "a", "/stuck": "c"}
		n.drainInCluster(0, second, true)
		n.require(t, "10s hand-over b", "10s unmount /a", "30s hand-over a")
	})
	onFakeClock(t, "a reboot hands nothing over", func(t *testing.T) {
		if n := run(0, time.Minute, false); len(n.events) != 11 || strings.Contains(fmt.Sprint(n.events), "hand-over") {
			t.Errorf("%q", n.events)
		}
	})
	for name, latency := range map[string]time.Duration{"dead": never, "slow": 2 * second} {
		onFakeClock(t, "a "+name+" API server costs the limit once", func(t *testing.T) {
			if n := run(latency, 3*second, true); time.Since(n.start).Round(second) != 13*second {
				t.Errorf("took %s: %q", time.Since(n.start), n.events)
			}
		})
	}
}
