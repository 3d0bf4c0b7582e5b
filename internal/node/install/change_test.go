package install

import (
	"os"
	"strings"
	"testing"

	"gracebridge/internal/config"
)

func TestTheNotifyURLIsNeitherPrintedNorReadableByOthers(t *testing.T) {
	path := config.PathsUnder(t.TempDir()).Config
	all, err := changesTo(map[string]*file{path: {content: []byte("notify: {url: https://a/hunter2}\n")}})
	if err == nil {
		err = all.apply()
	}
	if info, _ := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 || strings.Contains(all.diff(), "hunter2") || !strings.Contains(all.diff(), "+notify") {
		t.Errorf("%v, %v:\n%s", err, info, all.diff())
	}
}
