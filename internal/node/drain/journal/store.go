package journal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/gofrs/flock"

	"gracebridge/internal/config"
	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/report"
	"gracebridge/internal/safefile"
)

// Store is the directory under /run that holds the journal and the drain's lock.
type Store struct{ dir string }

// StoreAt returns a node's store.
func StoreAt(paths config.Paths) Store { return Store{paths.RunDir()} }

func (s Store) journalFile() string { return filepath.Join(s.dir, "journal.json") }
func (s Store) lockFile() string    { return filepath.Join(s.dir, "drain.lock") }

// Lock waits until no other process is draining. Only its holder may save the
// journal. The kernel frees the lock of a process that dies.
func (s Store) Lock(ctx context.Context) (unlock func(), err error) {
	if err := os.MkdirAll(s.dir, 0o755); err != nil {
		return func() {}, err
	}
	lock := flock.New(s.lockFile())
	_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	return func() { _ = lock.Close() }, err
}

// Draining reports whether a process holds the lock.
func (s Store) Draining() bool {
	lock := flock.New(s.lockFile(), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryRLock()
	return err == nil && !free
}

// Load returns nil, and no error, if there is no journal.
func (s Store) Load() (*State, error) {
	content, err := safefile.Read(s.journalFile(), report.MaxSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	state := new(State)
	if err == nil {
		err = json.Unmarshal(content, state)
	}
	if err != nil {
		return nil, fmt.Errorf("read the drain's journal: %w", err)
	}
	return state, nil
}

// Save replaces the journal.
func (s Store) Save(state State) error {
	encoded, err := json.Marshal(state)
	if err != nil {
		return err
	}
	return safefile.Write(s.journalFile(), encoded, 0o600)
}

// Forget removes the journal, any request to abort its drain, and every deadline but a cloud's.
func (s Store) Forget() error {
	return errors.Join(safefile.Remove(s.journalFile()), safefile.Remove(filepath.Join(s.dir, string(Abort))),
		s.SetDeadline(report.ByHand, kind.Deadline{}), s.SetDeadline(report.AtShutdown, kind.Deadline{}))
}

// Message is what another process can tell a drain. It applies to every request that was made before it.
type Message string

// The messages.
const (
	Abort Message = "abort"
	// Hurry says that something waits for the drain's end, such as a shutdown.
	Hurry Message = "hurry"
	// Join says that a second party wants the drain too.
	Join Message = "joined"
)

// Tell leaves a message.
func (s Store) Tell(message Message, now clock.Instant) error {
	return s.write(filepath.Join(s.dir, string(message)), strconv.AppendInt(nil, int64(now), 10))
}

// Told reports whether the message applies to the request.
func (s Store) Told(message Message, request kind.Request) bool {
	text, _ := os.ReadFile(filepath.Join(s.dir, string(message)))
	at, err := strconv.ParseInt(string(text), 10, 64)
	return err == nil && clock.Instant(at) >= request.At
}

// Each source has a file of its own, so that a cloud that withdraws its notice leaves a UPS's deadline in force.
func (s Store) deadlineFile(source report.Trigger) string {
	return filepath.Join(s.dir, "deadline-"+string(source)+".json")
}

// SetDeadline replaces a source's deadline. The drain that is running keeps to it, and so does any that follows.
func (s Store) SetDeadline(source report.Trigger, d kind.Deadline) error {
	if !d.Set() {
		return safefile.Remove(s.deadlineFile(source))
	}
	encoded, err := json.Marshal(d)
	if err != nil {
		return err
	}
	return s.write(s.deadlineFile(source), encoded)
}

// DeadlineFrom returns a source's deadline, unless that has passed. The power has then stayed on after all.
func (s Store) DeadlineFrom(source report.Trigger) (d kind.Deadline) {
	content, err := os.ReadFile(s.deadlineFile(source))
	if err != nil || json.Unmarshal(content, &d) != nil || !d.At.After(time.Now()) {
		return kind.Deadline{}
	}
	return d
}

// Deadline returns the earliest of any source.
func (s Store) Deadline() (earliest kind.Deadline) {
	for _, source := range []report.Trigger{report.ByNotice, report.ByHand, report.AtShutdown} {
		if d := s.DeadlineFrom(source); d.Before(earliest) {
			earliest = d
		}
	}
	return earliest
}

func (s Store) write(file string, content []byte) error {
	if err := os.MkdirAll(s.dir, 0o755); err != nil {
		return err
	}
	return safefile.Write(file, content, 0o600)
}
