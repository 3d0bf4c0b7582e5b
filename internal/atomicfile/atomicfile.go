// Package atomicfile replaces files so that a reader, or a power cut, finds
// either the old content or the new.
package atomicfile

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Write replaces the file at path. A file that exists keeps its permissions.
func Write(path string, content []byte, perm fs.FileMode) error {
	// Left to choose, renameio probes $TMPDIR on every write.
	if err := renameio.WriteFile(path, content, perm, renameio.WithTempDir(filepath.Dir(path))); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

// Holds reports whether the file at path has exactly this content.
func Holds(path string, content []byte) bool {
	current, err := os.ReadFile(path)
	return err == nil && bytes.Equal(current, content)
}
