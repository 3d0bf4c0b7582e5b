package rollout

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

type lines struct {
	Display
	seen func(string)
}

func (l lines) Output(_, line string) { l.seen(line) }

func TestACommandGetsItsNodeOnlyAsAVariable(t *testing.T) {
	var got []string
	const hostile = "a; echo $(echo injected)"
	c := command{`printf '%s\r50%%\r\nend' "$NODE"; read -r line || kill $$`, hostile, lines{seen: func(line string) { got = append(got, line) }}}
	result := c.try(t.Context(), CommandResult{Attempts: 1})
	if fmt.Sprintf("%q", got) != fmt.Sprintf("%q", []string{hostile, "50%", "end"}) || result.Status != 143 || result.Attempts != 2 {
		t.Errorf("got %q and %+v, want three lines, no input, and the status of SIGTERM", got, result)
	}
}

func TestACommandThatTimesOutLeavesNoChild(t *testing.T) {
	ctx, timeUp := context.WithCancel(t.Context())
	trace := filepath.Join(t.TempDir(), "trace")
	script := fmt.Sprintf(`(trap 'echo >%q; exit' TERM; echo started; while sleep 1; do :; done) & wait`, trace)
	result := command{script, "a", lines{seen: func(string) { timeUp() }}}.try(ctx, CommandResult{})
	if _, err := os.Stat(trace); err != nil || !result.TimedOut || result.passed() {
		t.Errorf("got %+v and %v, want a timeout that has reached the child", result, err)
	}
}

// ssh leaves such a child behind if it shares its connections.
func TestAChildThatKeepsTheOutputOpenFailsNoCommand(t *testing.T) {
	t.Parallel()
	if result := (command{"sleep 8 &", "a", lines{}}).try(t.Context(), CommandResult{}); !result.passed() {
		t.Errorf("got %+v", result)
	}
}
