// Package safefile reads files up to a size limit, and replaces them so that a reader,
// or a power cut, finds either the old content or the new.
package safefile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
)

// Write replaces the file at path. A file that exists keeps its permissions and its owner.
func Write(path string, content []byte, perm fs.FileMode) error {
	if err := write(path, content, perm); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

func write(path string, content []byte, perm fs.FileMode) error {
	permissions := renameio.WithPermissions(perm)
	var old syscall.Stat_t
	replacing := syscall.Lstat(path, &old) == nil && old.Mode&syscall.S_IFMT == syscall.S_IFREG
	if replacing {
		permissions = renameio.WithStaticPermissions(fs.FileMode(old.Mode).Perm())
	}
	// Left to choose, renameio probes $TMPDIR on every write.
	pending, err := renameio.NewPendingFile(path, permissions, renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return err
	}
	defer func() { _ = pending.Cleanup() }()
	if replacing {
		// A caller that may not give the file away still needs its content there.
		_ = pending.Chown(int(old.Uid), int(old.Gid))
	}
	if _, err := pending.Write(content); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}

// WriteDurably is Write for content that a power cut must not take back.
func WriteDurably(path string, content []byte, perm fs.FileMode) error {
	if err := Write(path, content, perm); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// Remove deletes a file, if there is one.
func Remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Holds reports whether the file at path has exactly this content.
func Holds(path string, content []byte) bool {
	current, err := os.ReadFile(path)
	return err == nil && bytes.Equal(current, content)
}
