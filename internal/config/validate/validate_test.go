package validate

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"gracebridge/internal/config"
)

func TestSettingsThatCanNeverWorkAreRefusedByName(t *testing.T) {
	file := config.File{Paths: config.PathsUnder(t.TempDir()), Check: Config}
	if err := os.MkdirAll(filepath.Dir(file.Paths.Config), 0o755); err != nil {
		t.Fatal(err)
	}
	const rule = "phases:\n- name: a\n- name: b\n  match:\n  - "
	for content, want := range map[string]string{
		rule + "namespace: db-*":                         `phases[1].match[0].namespace: expected the name of one namespace, with a rule for each, got "db-*"`,
		rule + "namespace: a,b":                          "phases[1].match[0].namespace: expected",
		rule + "namespace: db\n    selector: !critical":  `line 7: phases[1].match[0].selector: expected quotes around a value that begins with "!"`,
		rule + "namespace: db\n    selector: ! critical": "selector: expected quotes",
		`nodeName: "worker 1"`:                           `nodeName: expected a Node's name`,
		`metricsAddress: ":99999"`:                       "metricsAddress: expected a port of at most 65535",
	} {
		if err := os.WriteFile(file.Paths.Config, []byte("minGracePeriod: 7s\n"+content), 0o644); err != nil {
			t.Fatal(err)
		}
		if _, err := file.Load(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", content, err, want)
		}
		// Such a file may be on a node that is upgraded, and its shutdown must keep the other settings.
		if c, err := file.LoadOrFallBack(); err == nil || c.MinGracePeriod != 7*time.Second {
			t.Errorf("%q: a shutdown would get minGracePeriod %s and the error %v; want 7s and an error", content, c.MinGracePeriod, err)
		}
	}
}
