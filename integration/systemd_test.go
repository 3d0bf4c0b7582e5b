//go:build e2e

package integration

import (
	"strings"
	"testing"

	"gracebridge/integration/node"
)

func containerdScope(id string) string { return "cri-containerd-" + id + ".scope" }

func property(n *node.Node, unit, name string) string {
	return n.Run("systemctl show --value -p " + name + " " + unit)
}

// requireProperties checks that each property, as systemctl shows it, has the words.
func requireProperties(t testing.TB, n *node.Node, unit string, want ...string) {
	t.Helper()
	shown := map[string]string{}
	for line := range strings.Lines(n.Run("systemctl show " + unit)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		shown[name] = value
	}
	for _, setting := range want {
		name, value, _ := strings.Cut(setting, "=")
		isList := name == "After" || name == "Before"
		if got := shown[name]; got != value && (!isList || !strings.Contains(" "+got+" ", " "+value+" ")) {
			t.Errorf("%s: got %s=%s, want %s", unit, name, got, value)
		}
	}
}

// reloads counts systemd's reloads during this boot.
func reloads(n *node.Node) int { return strings.Count(n.Journal(), "systemd[1]: Reloading.") }
