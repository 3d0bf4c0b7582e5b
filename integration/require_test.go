//go:build e2e

package integration

import (
	"encoding/json"
	"strings"
	"testing"

	"gracebridge/integration/node"
)

func requireSame(t testing.TB, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s changed:\n%s\nwas:\n%s", what, got, want)
	}
}

func requireContains(t testing.TB, text string, want ...string) {
	t.Helper()
	for _, w := range want {
		if !strings.Contains(text, w) {
			t.Errorf("no %q in:\n%s", w, text)
		}
	}
}

func requireRefusal(t testing.TB, n *node.Node, script string, want ...string) {
	t.Helper()
	result := n.Try(script)
	if result.Status != 1 {
		t.Errorf("%s: exit status %d", script, result.Status)
	}
	requireContains(t, result.Stdout+result.Stderr, want...)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// must is check for a call that has a result: must(f())(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func decode[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

// requireInOrder checks that the text has each, and the last of each before the next.
func requireInOrder(t testing.TB, text string, want ...string) {
	t.Helper()
	requireContains(t, text, want...)
	for i := 1; i < len(want); i++ {
		if strings.LastIndex(text, want[i-1]) > strings.Index(text, want[i]) {
			t.Errorf("%q does not come before %q", want[i-1], want[i])
		}
	}
}
