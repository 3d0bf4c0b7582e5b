package install

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"github.com/google/renameio/v2"

	"gracebridge/internal/config"
	"gracebridge/internal/safefile"
)

// file is what is at a path: a link, or content. A nil file is nothing.
type file struct {
	content    []byte
	link       string
	executable bool
}

func (f *file) equal(other *file) bool {
	if f == nil || other == nil {
		return f == other
	}
	return f.link == other.link && bytes.Equal(f.content, other.content)
}

func (f *file) text() string {
	switch {
	case f == nil:
		return ""
	case f.link != "":
		return "link to " + f.link + "\n"
	case bytes.IndexByte(f.content, 0) >= 0:
		return fmt.Sprintf("a program of %d bytes, SHA-256 %.12s\n", len(f.content), digest(f.content))
	}
	return string(f.content)
}

func readFile(path string) (*file, error) {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case info.Mode().Type() == fs.ModeSymlink:
		target, err := os.Readlink(path)
		return &file{link: target}, err
	}
	content, err := os.ReadFile(path)
	return &file{content: content, executable: info.Mode()&0o100 != 0}, err
}

// change is what a path holds now, and what it should hold.
type change struct {
	path          string
	before, after *file
}

type changes []change

// view is the disk, with the files at some paths imagined to have other content.
type view map[string]*file

func (v view) read(path string) (*file, error) {
	if imagined, ok := v[path]; ok {
		return imagined, nil
	}
	return readFile(path)
}

// changesTo returns the changes that the disk needs. It leaves out the paths that are right already.
func changesTo(wanted map[string]*file) (changes, error) { return view(nil).changesTo(wanted) }

func (v view) changesTo(wanted map[string]*file) (changes, error) {
	var all changes
	for _, path := range slices.Sorted(maps.Keys(wanted)) {
		before, err := v.read(path)
		if err != nil {
			return nil, err
		}
		if !before.equal(wanted[path]) {
			all = append(all, change{path, before, wanted[path]})
		}
	}
	return all, nil
}

func (all changes) inverse() changes {
	inverse := make(changes, len(all))
	for i, c := range all {
		inverse[i] = change{c.path, c.after, c.before}
	}
	return inverse
}

func (all changes) touchUnits() bool {
	return slices.ContainsFunc(all, func(c change) bool { return strings.Contains(c.path, "/systemd/system/") })
}

func (all changes) diff() string {
	var text strings.Builder
	for _, c := range all {
		lines := udiff.Unified(c.path, c.path, c.before.text(), c.after.text())
		if c.isConfig() {
			lines = config.HideURLs(lines)
		}
		text.WriteString(lines)
	}
	return text.String()
}

func (all changes) apply() error {
	for _, c := range all {
		if err := c.apply(); err != nil {
			return err
		}
	}
	return nil
}

func (c change) apply() error {
	// A rollback also undoes what was never done, perhaps for want of a writable disk.
	if current, err := readFile(c.path); err == nil && current.equal(c.after) {
		return nil
	}
	dir := filepath.Dir(c.path)
	if c.after == nil {
		if err := safefile.Remove(c.path); err != nil {
			return err
		}
		// A unit's drop-in directory goes with its last file.
		if name := filepath.Base(dir); name == "service.d" || strings.HasSuffix(name, ".d") && strings.Count(name, ".") > 1 {
			_ = os.Remove(dir)
		}
		return nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if c.after.link != "" {
		return renameio.Symlink(c.after.link, c.path)
	}
	if c.after.executable {
		return errors.Join(safefile.WriteDurably(c.path, c.after.content, 0o755), os.Chmod(c.path, 0o755))
	}
	// notify.url may hold a token.
	if c.isConfig() && bytes.Contains(c.after.content, []byte("notify")) {
		// A file that is replaced keeps its mode.
		if err := os.Chmod(c.path, 0o600); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return safefile.WriteDurably(c.path, c.after.content, 0o600)
	}
	return safefile.WriteDurably(c.path, c.after.content, 0o644)
}

func (c change) isConfig() bool { return strings.HasSuffix(c.path, config.PathsUnder("/").Config) }
