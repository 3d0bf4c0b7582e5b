package plan

import (
	"testing"
	"time"

	"gracebridge/internal/config"
	"gracebridge/internal/term"
)

func TestThePromiseFollowsThePlatform(t *testing.T) {
	c := config.Default()
	planner, err := NewPlanner(c)
	if err != nil {
		t.Fatal(err)
	}
	for allowed, want := range map[time.Duration]Promise{
		0:                {1010 * time.Second, ByBudget},
		time.Second:      {0, ByPlatform},
		30 * time.Second: {8 * time.Second, ByPlatform},
		2 * time.Minute:  {40 * time.Second, ByPlatform},
		time.Hour:        {1010 * time.Second, ByBudget},
	} {
		if got := planner.Guarantee(Profile{}, c.ShutdownGracePeriod, Limits{Platform: Platform{Time: term.Seconds(allowed)}}); got != want {
			t.Errorf("with %s: got %+v", allowed, got)
		}
	}
}
