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
	"gracebridge/internal/report"
	"gracebridge/internal/safefile"
)

// Store is the directory under /run that holds the journal and the drain's lock.
type Store struct{ dir string }

// StoreAt returns a node's store.
func StoreAt(paths config.Paths) Store { return Store{paths.RunDir()} }

func (s Store) journalFile() string { return filepath.Join(s.dir, "journal.json") }
func (s Store) abortFile() string   { return filepath.Join(s.dir, "abort") }
func (s Store) hurryFile() string   { return filepath.Join(s.dir, "hurry") }
func (s Store) joinedFile() string  { return filepath.Join(s.dir, "joined") }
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
	return errors.Join(safefile.Remove(s.journalFile()), safefile.Remove(s.abortFile()),
		s.SetDeadline(report.ByHand, Deadline{}), s.SetDeadline(report.AtShutdown, Deadline{}))
}

// AskToAbort tells the drain to abort every request that was made before now.
func (s Store) AskToAbort(now Instant) error { return s.mark(s.abortFile(), now) }

// AskedToAbort reports whether AskToAbort was called after the request was made.
func (s Store) AskedToAbort(request Request) bool { return s.markedSince(s.abortFile(), request.At) }

// AskToHurry tells the drain that something waits for its end, such as a shutdown.
func (s Store) AskToHurry(now Instant) error { return s.mark(s.hurryFile(), now) }

// AskedToHurry reports whether AskToHurry was called after the request was made.
func (s Store) AskedToHurry(request Request) bool { return s.markedSince(s.hurryFile(), request.At) }

// MarkJoined records that a second party has asked for the drain that is under way.
func (s Store) MarkJoined(now Instant) error { return s.mark(s.joinedFile(), now) }

// Joined reports whether MarkJoined was called after the request was made.
func (s Store) Joined(request Request) bool { return s.markedSince(s.joinedFile(), request.At) }

func (s Store) mark(file string, now Instant) error {
	return s.write(file, strconv.AppendInt(nil, int64(now), 10))
}

func (s Store) write(file string, content []byte) error {
	if err := os.MkdirAll(s.dir, 0o755); err != nil {
		return err
	}
	return safefile.Write(file, content, 0o600)
}

func (s Store) markedSince(file string, since Instant) bool {
	text, _ := os.ReadFile(file)
	at, err := strconv.ParseInt(string(text), 10, 64)
	return err == nil && Instant(at) >= since
}
