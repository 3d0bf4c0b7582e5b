package safefile

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestAReplacedFileKeepsItsModeAndOwner(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to give a file away")
	}
	path := filepath.Join(t.TempDir(), "file")
	var got syscall.Stat_t
	err := errors.Join(os.WriteFile(path, nil, 0o600), os.Chmod(path, 0o662), os.Chown(path, 12, 34), Write(path, []byte("new"), 0o600), syscall.Stat(path, &got))
	if err != nil || !Holds(path, []byte("new")) || got.Mode&0o777 != 0o662 || got.Uid != 12 || got.Gid != 34 {
		t.Errorf("got mode %o, owner %d:%d, %v", got.Mode, got.Uid, got.Gid, err)
	}
}
