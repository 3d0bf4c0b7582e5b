package socket

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"gracebridge/cri"
)

func TestRestrict(t *testing.T) {
	for _, c := range []struct{ own, runtime, want fs.FileMode }{
		{0o666, 0o660, 0o660},
		{0o600, 0o666, 0o600},
		{0o666, 0, 0o600},
	} {
		dir := t.TempDir()
		own, runtime := filepath.Join(dir, "own"), filepath.Join(dir, "runtime")
		for path, mode := range map[string]fs.FileMode{own: c.own, runtime: c.runtime} {
			if mode != 0 && (os.WriteFile(path, nil, mode) != nil || os.Chmod(path, mode) != nil) {
				t.Fatal("cannot create", path)
			}
		}
		err := Restrict(cri.Endpoint(own), cri.Endpoint(runtime))
		if info, _ := os.Stat(own); err != nil || info.Mode() != c.want {
			t.Errorf("%+v: got %v, %v", c, info.Mode(), err)
		}
	}
}
