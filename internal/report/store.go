package report

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"gracebridge/internal/safefile"
)

// MaxSize is far above the report of any node.
const MaxSize = 32 << 20

// A report that is past these limits would take too much memory to read or to print.
const (
	maxEntries    = 50_000
	maxValues     = 20 * maxEntries
	maxNameLength = 512
)

// A serial number leads the name, as the clock may be wrong at any shutdown.
var fileName = regexp.MustCompile(`^([0-9]{8})-(.+)\.json$`)

// Store is the directory of reports.
type Store struct{ Dir string }

type file struct {
	path, id string
	serial   int
}

// files are oldest first.
func (s Store) files() (files []file, _ error) {
	entries, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if parts := fileName.FindStringSubmatch(entry.Name()); parts != nil {
			serial, _ := strconv.Atoi(parts[1])
			files = append(files, file{filepath.Join(s.Dir, entry.Name()), parts[2], serial})
		}
	}
	return files, err
}

// Save writes a report, in place of any earlier state of it.
func (s Store) Save(r *Report) error {
	files, err := s.files()
	if err != nil {
		return err
	}
	serial := 1
	for _, f := range files {
		if f.id == r.ID {
			return safefile.WriteJSONDurably(f.path, r)
		}
		serial = f.serial + 1
	}
	return safefile.WriteJSONDurably(filepath.Join(s.Dir, fmt.Sprintf("%08d-%s.json", serial, r.ID)), r)
}

// IDs are newest first.
func (s Store) IDs() (ids []string, _ error) {
	files, err := s.files()
	for _, f := range slices.Backward(files) {
		ids = append(ids, f.id)
	}
	return ids, err
}

// LastWritten returns when any report last changed, or the zero time.
func (s Store) LastWritten() time.Time {
	if dir, err := os.Stat(s.Dir); err == nil {
		return dir.ModTime()
	}
	return time.Time{}
}

// ErrNone means that no drain has left a report.
var ErrNone = errors.New("there is no report: this node has not been drained")

// Load reads the report with that ID, or the latest if the ID is empty.
func (s Store) Load(id string) (*Report, error) {
	files, err := s.files()
	files = slices.DeleteFunc(files, func(f file) bool { return id != "" && f.id != id })
	switch {
	case len(files) == 0 && id != "":
		return nil, cmp.Or(err, fmt.Errorf("there is no report %q in %s", id, s.Dir))
	case len(files) == 0:
		return nil, cmp.Or(err, ErrNone)
	}
	path := files[len(files)-1].path
	content, err := safefile.Read(path, MaxSize)
	if err != nil {
		return nil, err
	}
	r, err := Parse(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

// Parse reads a report's JSON.
func Parse(content []byte) (*Report, error) {
	if entries, values := measure(content); entries > maxEntries || values > maxValues {
		return nil, fmt.Errorf("the report has more than the limit of %d entries, or of %d values", maxEntries, maxValues)
	}
	r := new(Report)
	err := json.Unmarshal(content, r)
	switch {
	case r.FormatVersion > FormatVersion:
		return nil, fmt.Errorf("format version %d needs a newer gracebridge", r.FormatVersion)
	case err != nil:
		return nil, fmt.Errorf("damaged report: %w", err)
	case r.FormatVersion < 1 || slices.Contains(r.Volumes, nil) || slices.ContainsFunc(r.Pods, hasNull):
		return nil, errors.New("not a report")
	case slices.ContainsFunc(r.Pods, hasLongName):
		return nil, fmt.Errorf("the report has a name that is longer than the limit of %d bytes", maxNameLength)
	}
	return r, nil
}

// measure counts the objects and the values in JSON, without the memory that decoding them would take.
// Text does not count, as a hook may print any number of braces and commas.
func measure(content []byte) (objects, values int) {
	for i, inText := 0, false; i < len(content); i++ {
		switch c := content[i]; {
		case c == '"':
			inText = !inText
		case inText && c == '\\':
			i++
		case !inText && c == '{':
			objects++
		case !inText && c == ',':
			values++
		}
	}
	return objects, values
}

func hasNull(p *Pod) bool { return p == nil || slices.Contains(p.Containers, nil) }

func hasLongName(p *Pod) bool {
	return max(len(p.Namespace), len(p.Name)) > maxNameLength ||
		slices.ContainsFunc(p.Containers, func(c *Container) bool { return len(c.Name) > maxNameLength })
}

// Prune removes the reports that ended more than maxAge ago, and the oldest
// beyond maxCount. It must not run during a drain.
func (s Store) Prune(maxAge time.Duration, maxCount int) error {
	files, err := s.files()
	errs := []error{err}
	for i, f := range files {
		if info, err := os.Stat(f.path); err == nil && (len(files)-i > maxCount || time.Since(info.ModTime()) > maxAge) {
			errs = append(errs, os.Remove(f.path))
		}
	}
	// A power cut in the middle of Save leaves its temporary file.
	entries, _ := os.ReadDir(s.Dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasPrefix(entry.Name(), ".0") && time.Since(info.ModTime()) > time.Hour {
			errs = append(errs, os.Remove(filepath.Join(s.Dir, entry.Name())))
		}
	}
	return errors.Join(errs...)
}
