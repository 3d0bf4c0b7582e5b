package bridge

import (
	"slices"
	"testing"
	"time"

	"gracebridge/grace"
)

func TestDifferences(t *testing.T) {
	state := State{grace.Settings{Timeout: time.Second, After: []grace.Unit{"a.service", "x.slice"}}, true}
	got := state.Differences(grace.Settings{After: []grace.Unit{"a.service", "b.service"}, Before: []grace.Unit{"c.service"}})
	if want := []string{"not after b.service", "not before c.service"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
