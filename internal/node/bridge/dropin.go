// Package bridge gives the systemd scope of each container the stop timeout and
// the ordering that its pod needs. The runc wrapper links it, so it imports no
// gRPC or Kubernetes code.
package bridge

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/unit"
	"golang.org/x/sys/unix"

	"gracebridge/grace"
	"gracebridge/internal/safefile"
)

const (
	dropInName = "50-gracebridge.conf"
	// prefixDropInName differs from dropInName because, of two drop-ins with one
	// name, systemd reads only the more specific.
	prefixDropInName = "10-gracebridge.conf"
)

// UnitText renders a unit file or a drop-in, below a comment.
func UnitText(comment string, options ...*unit.UnitOption) []byte {
	// Reading from memory cannot fail.
	text, _ := io.ReadAll(unit.Serialize(options))
	return append([]byte("# "+comment+"\n"), text...)
}

// Ordering returns the After= and Before= lines for the settings.
func Ordering(s grace.Settings) (options []*unit.UnitOption) {
	for _, other := range s.After {
		options = append(options, unit.NewUnitOption("Unit", "After", string(other)))
	}
	for _, other := range s.Before {
		options = append(options, unit.NewUnitOption("Unit", "Before", string(other)))
	}
	return options
}

func render(s grace.Settings) []byte {
	options := append([]*unit.UnitOption{unit.NewUnitOption("Unit", "DefaultDependencies", "yes")}, Ordering(s)...)
	if s.Timeout > 0 {
		options = append(options, unit.NewUnitOption("Scope", "TimeoutStopSec", fmt.Sprint(s.Timeout.Microseconds(), "us")))
	}
	return UnitText("Written by gracebridge.", options...)
}

// PrefixDropIns give the ordering to every container's scope, seen or not. The
// keys are paths below a unit directory. They set no timeout, which would
// override the one that a scope was created with.
func PrefixDropIns(policy grace.Policy) map[string][]byte {
	path := func(prefix string) string { return filepath.Join(prefix+".scope.d", prefixDropInName) }
	files := map[string][]byte{
		path("crio-conmon-"): UnitText(
			"Written by gracebridge. Hides crio-.scope.d from conmon's scopes, and stops conmon after its container.",
			// In a pod's slice, conmon would be stopped as the shutdown begins. %j is the container's ID.
			Ordering(grace.Settings{Before: []grace.Unit{"crio-%j.scope", grace.DrainUnit}})...),
	}
	for _, runtime := range []grace.Runtime{grace.Containerd, grace.CRIO} {
		files[path(runtime.ScopePrefix())] = render(policy.Settings(runtime, grace.Period{}, grace.ID{}))
	}
	return files
}

// DropIns is systemd's runtime unit directory.
type DropIns struct{ Dir string }

// Check says why drop-ins cannot be written, if they cannot.
func (d DropIns) Check() error {
	err := unix.Access(d.Dir, unix.W_OK)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("systemd is not running: there is no %s", d.Dir)
	}
	if err != nil {
		return fmt.Errorf("write to %s: %w", d.Dir, err)
	}
	return nil
}

func (d DropIns) path(scope grace.Unit) string {
	return filepath.Join(d.Dir, string(scope)+".d", dropInName)
}

// Write takes effect at the next reload or, once systemd has noticed it, when the
// scope is created.
func (d DropIns) Write(scope grace.Unit, settings grace.Settings) error {
	return d.write(d.path(scope), render(settings))
}

// Holds reports whether the scope's drop-in has the settings that it should.
func (d DropIns) Holds(target Target) bool {
	return safefile.Holds(d.path(target.Unit), render(target.Want))
}

// WritePrefix writes the PrefixDropIns.
func (d DropIns) WritePrefix(policy grace.Policy) error {
	files := PrefixDropIns(policy)
	// In reverse, so that conmon's exemption is there before what it hides.
	for _, path := range slices.Backward(slices.Sorted(maps.Keys(files))) {
		if err := d.write(filepath.Join(d.Dir, path), files[path]); err != nil {
			return err
		}
	}
	return nil
}

func (d DropIns) write(path string, content []byte) error {
	if safefile.Holds(path, content) {
		return nil
	}
	// Not MkdirAll: d.Dir existing is how programs tell that systemd runs.
	if err := os.Mkdir(filepath.Dir(path), 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := safefile.Write(path, content, 0o644); err != nil {
		return err
	}
	// systemd looks for new drop-in directories only when this time has changed,
	// and the kernel's own stamp is too coarse to tell two quick writes apart.
	return os.Chtimes(d.Dir, time.Time{}, time.Now())
}

// Remove deletes our drop-in, and its directory unless someone else has one there.
func (d DropIns) Remove(scope grace.Unit) error { return remove(d.path(scope)) }

func remove(path string) error {
	if err := safefile.Remove(path); err != nil {
		return err
	}
	_ = os.Remove(filepath.Dir(path))
	return nil
}

// RemovePod removes the drop-ins of a sandbox and of its containers, which a
// runtime removes with it.
func (d DropIns) RemovePod(sandbox grace.Unit) error {
	scopes, err := d.List()
	errs := []error{err, d.Remove(sandbox)}
	for scope := range scopes {
		if content, _ := os.ReadFile(d.path(scope)); bytes.Contains(content, []byte("\nAfter="+sandbox+"\n")) {
			errs = append(errs, d.Remove(scope))
		}
	}
	return errors.Join(errs...)
}

// RemoveAll removes every drop-in of ours.
func (d DropIns) RemoveAll() error {
	scopes, err := d.List()
	errs := []error{err}
	for scope := range scopes {
		errs = append(errs, d.Remove(scope))
	}
	for path := range PrefixDropIns(grace.Policy{}) {
		errs = append(errs, remove(filepath.Join(d.Dir, path)))
	}
	return errors.Join(errs...)
}

// List returns the scopes that have a drop-in of ours, and when it was written.
func (d DropIns) List() (map[grace.Unit]time.Time, error) {
	entries, err := os.ReadDir(d.Dir)
	scopes := map[grace.Unit]time.Time{}
	for _, entry := range entries {
		if runtime, id, ok := grace.ParseScope(strings.TrimSuffix(entry.Name(), ".d")); ok {
			if info, err := os.Stat(d.path(runtime.Scope(id))); err == nil {
				scopes[runtime.Scope(id)] = info.ModTime()
			}
		}
	}
	return scopes, err
}
