package drain

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"gracebridge/internal/drain/report"
	"gracebridge/internal/safefile"
	"gracebridge/internal/term"
)

// Journal is what a process needs to take a drain over.
type Journal struct {
	// Origin is the drain's start, by Uptime.
	Origin time.Duration `json:"origin"`
	// Touched is when a process last took it up.
	Touched time.Duration `json:"touched"`
	// Deadlines are the phases', since the Origin.
	Deadlines map[string]term.Seconds `json:"deadlines"`
	// ClusterWait is how long the API server has held the drain up.
	ClusterWait term.Seconds `json:"clusterWait"`
	// Closed is set once a shutdown has nothing more to ask of the drain.
	Closed bool           `json:"closed"`
	Report *report.Report `json:"report"`
}

// Uptime is the monotonic clock that systemd uses, which all processes share.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return time.Duration(now.Nano())
}

// Left is what remains of the budget.
func (j *Journal) Left(now time.Duration) time.Duration {
	return max(time.Duration(j.Report.Budget)-(now-j.Origin), 0)
}

// Renew gives a drain that stepped aside a new budget from now, for the pods
// that it never reached. The containers that it began on keep their deadlines.
func (j *Journal) Renew(now, budget time.Duration) {
	j.Deadlines, j.Report.Budget = nil, term.Seconds(max(budget, now-j.Origin+budget))
}

// Binds reports whether a new request must keep to this journal's deadlines. If
// the node has lived on since, they would kill its pods with no grace at all.
func (j *Journal) Binds(now, kubeletStarted time.Duration) bool {
	const lateTakeover = 5 * time.Minute
	touchedAPod := slices.ContainsFunc(j.Report.Pods, func(p *report.Pod) bool { return len(p.Containers) > 0 })
	return kubeletStarted < j.Origin &&
		now-j.Origin-lateTakeover < time.Duration(j.Report.Budget) &&
		(touchedAPod || j.Report.Outcome == report.Running)
}

// State is the directory, under /run, that a node's drains share.
type State struct{ Dir string }

func (s State) journalFile() string   { return filepath.Join(s.Dir, "drain.json") }
func (s State) unmountedFile() string { return filepath.Join(s.Dir, "volumes-unmounted") }
func (s State) lockFile() string      { return filepath.Join(s.Dir, "drain.lock") }

// Lock waits until no other process is draining. The kernel frees the lock of
// one that dies.
func (s State) Lock(ctx context.Context) (unlock func(), err error) {
	if err := os.MkdirAll(s.Dir, 0o755); err != nil {
		return func() {}, err
	}
	lock := flock.New(s.lockFile())
	_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	return func() { _ = lock.Close() }, err
}

// Draining reports whether a process holds the lock.
func (s State) Draining() bool {
	lock := flock.New(s.lockFile(), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryRLock()
	return err == nil && !free
}

// Journal returns nil, and no error, if there is none.
func (s State) Journal() (*Journal, error) {
	content, err := safefile.Read(s.journalFile(), report.MaxSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var stored struct {
		Journal
		Report json.RawMessage `json:"report"`
	}
	if err == nil {
		err = json.Unmarshal(content, &stored)
	}
	if err == nil {
		stored.Journal.Report, err = report.Parse(stored.Report)
	}
	if err != nil {
		return nil, fmt.Errorf("read the drain's journal: %w", err)
	}
	return &stored.Journal, nil
}

// Save replaces the journal.
func (s State) Save(j *Journal) error {
	encoded, err := json.Marshal(j)
	if err != nil {
		return err
	}
	return safefile.Write(s.journalFile(), encoded, 0o600)
}

// Forget removes the journal.
func (s State) Forget() error { return safefile.Remove(s.journalFile()) }

// MarkUnmounted records, until the next boot, that a volume may be gone.
func (s State) MarkUnmounted() error { return os.WriteFile(s.unmountedFile(), nil, 0o600) }

// Unmounted reports whether MarkUnmounted may have been called.
func (s State) Unmounted() bool {
	_, err := os.Stat(s.unmountedFile())
	return !errors.Is(err, fs.ErrNotExist)
}
