package drain

import (
	"slices"
	"testing"
	"time"
)

func TestTheClusterHearsOfEachPodAsItHappens(t *testing.T) {
	onFakeClock(t, "", func(t *testing.T) {
		c := newFakeCluster(stubborn("bare"), fakeContainer{name: "bare2", grace: 5, need: never}, fakeContainer{name: "last/agent", grace: 5, need: 3 * second})
		c.run(c.powerOffRequest(time.Minute))
		c.requireAt(t, 0, "DrainStarted", "node")
		c.requireAt(t, 0, "GracePeriodCutShort", "bare")
		c.requireAt(t, 5*second, "KilledAtShutdown", "bare2")
		c.requireOrder(t, "kill bare", "KilledAtShutdown bare", "signal last/agent", "DrainEnded node")
		results := slices.DeleteFunc(slices.Clone(c.events), func(e event) bool { return e.verb != "publish" })
		if len(results) < 5 || len(results) > 8 || results[len(results)-1].object != "Completed" || c.times("GracePeriodCutShort", "bare2") != nil {
			t.Errorf("%q", c.events)
		}
	})
}
