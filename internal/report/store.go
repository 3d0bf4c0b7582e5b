package report

import (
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

// files are oldest first.
func (s Store) files() ([]string, error) {
	entries, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var names []string
	for _, entry := range entries {
		if fileName.MatchString(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// Save writes a report, in place of any earlier state of it.
func (s Store) Save(r *Report) error {
	encoded, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	names, err := s.files()
	if err != nil {
		return err
	}
	serial := 1
	for _, name := range names {
		parts := fileName.FindStringSubmatch(name)
		serial, _ = strconv.Atoi(parts[1])
		if parts[2] == r.ID {
			break
		}
		serial++
	}
	return safefile.WriteDurably(filepath.Join(s.Dir, fmt.Sprintf("%08d-%s.json", serial, r.ID)), encoded, 0o600)
}

// IDs are newest first.
func (s Store) IDs() ([]string, error) {
	names, err := s.files()
	for i, name := range names {
		names[i] = fileName.FindStringSubmatch(name)[2]
	}
	slices.Reverse(names)
	return names, err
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
	names, err := s.files()
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Backward(names) {
		if id != "" && fileName.FindStringSubmatch(name)[2] != id {
			continue
		}
		path := filepath.Join(s.Dir, name)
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
	if id != "" {
		return nil, fmt.Errorf("there is no report %q in %s", id, s.Dir)
	}
	return nil, ErrNone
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
	case r.FormatVersion < 1 || slices.Contains(r.Volumes, nil) ||
		slices.ContainsFunc(r.Pods, func(p *Pod) bool { return p == nil || slices.Contains(p.Containers, nil) }):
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

func hasLongName(p *Pod) bool {
	return max(len(p.Namespace), len(p.Name)) > maxNameLength || slices.ContainsFunc(p.Containers, func(c *Container) bool { return len(c.Name) > maxNameLength })
}

// Prune removes the reports that ended more than maxAge ago, and the oldest
// beyond maxCount. It must not run during a drain.
func (s Store) Prune(maxAge time.Duration, maxCount int) error {
	names, err := s.files()
	errs := []error{err}
	for i, name := range names {
		path := filepath.Join(s.Dir, name)
		if info, err := os.Stat(path); err == nil && (len(names)-i > maxCount || time.Since(info.ModTime()) > maxAge) {
			errs = append(errs, os.Remove(path))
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
