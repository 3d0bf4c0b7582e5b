//go:build e2e

package integration

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"gracebridge/integration/node"
	"gracebridge/internal/node/bridge/survey"
)

func status(t testing.TB, n *node.Node, flags ...string) map[string]survey.Container {
	t.Helper()
	return byContainer(decode[struct{ Containers []survey.Container }](t, n.Run("gracebridge status -o json "+strings.Join(flags, " "))).Containers)
}

func byContainer(rows []survey.Container) map[string]survey.Container {
	named := map[string]survey.Container{}
	for _, row := range rows {
		named[row.Container] = row
	}
	return named
}

// waitForScopes waits until that many containers run, and all are in that state.
func waitForScopes(t testing.TB, n *node.Node, count int, state survey.ScopeState) {
	t.Helper()
	var rows []survey.Container
	defer func() {
		if t.Failed() {
			t.Logf("%+v", rows)
		}
	}()
	n.Eventually("every scope is "+string(state), func() bool {
		rows = slices.Collect(maps.Values(status(t, n)))
		return len(rows) >= count && !slices.ContainsFunc(rows, func(row survey.Container) bool { return row.State != state })
	})
}
