package drain

import (
	"context"
	"slices"
	"testing"
	"time"

	"gracebridge/internal/node/kube"
)

func TestTheClusterHearsOfEachPodAsItHappens(t *testing.T) {
	onFakeClock(t, "", func(t *testing.T) {
		c := newFakeCluster(stubborn("bare"), fakeContainer{name: "bare2", grace: 5, need: never}, fakeContainer{name: "last/agent", grace: 5, need: 3 * second})
		c.run(c.powerOffRequest(time.Minute))
		c.requireAt(t, 0, "DrainStarted", "node")
		c.requireAt(t, 0, "GracePeriodCutShort", "bare")
		c.requireAt(t, 5*second, "KilledAtShutdown", "bare2")
		c.requireOrder(t, "kill bare", "KilledAtShutdown bare", "sandbox last/agent", "DrainEnded node")
		results := slices.DeleteFunc(slices.Clone(c.events), func(e event) bool { return e.verb != "publish" })
		if len(results) < 5 || len(results) > 8 || results[len(results)-1].object != "Completed" || c.times("GracePeriodCutShort", "bare2") != nil {
			t.Errorf("%q", c.events)
		}
	})
}

// deafToEvents never answers an event.
type deafToEvents struct{ *fakeCluster }

func (deafToEvents) SendEvent(ctx context.Context, _ kube.Event) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestEventsThatHangHoldUpNoPod(t *testing.T) {
	onFakeClock(t, "", func(t *testing.T) {
		c := newFakeCluster(barePod(), fakeContainer{name: "late/a", grace: 5}, fakeContainer{name: "last/b", grace: 5})
		r := c.run(c.powerOffRequest(time.Hour), func(d *Drain) { d.Cluster = deafToEvents{c} })
		c.requireAt(t, 20*second, "signal", "last/b")
		if len(r.Notes) > 0 || len(c.times("publish", "Completed")) != 1 {
			t.Errorf("%q: %q", r.Notes, c.events)
		}
	})
}
