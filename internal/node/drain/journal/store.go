package journal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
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

func (s Store) file(name string) string { return filepath.Join(s.dir, name+".json") }
func (s Store) lockFile() string        { return filepath.Join(s.dir, "drain.lock") }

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
	state, err := safefile.ReadJSON[State](s.file("journal"), report.MaxSize)
	if err != nil {
		return nil, fmt.Errorf("read the drain's journal: %w", err)
	}
	return state, nil
}

// Save replaces the journal.
func (s Store) Save(state State) error { return safefile.WriteJSON(s.file("journal"), state) }

// Forget removes the journal, any request to abort its drain, and every deadline but a cloud's.
func (s Store) Forget() error {
	return errors.Join(safefile.Remove(s.file("journal")), safefile.Remove(s.file(string(Abort))),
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
	// Resumed is for the daemon, which may be holding the node out of service.
	Resumed Message = "resumed"
)

// Tell leaves a message.
func (s Store) Tell(message Message, now clock.Instant) error {
	return safefile.WriteJSON(s.file(string(message)), now)
}

// ToldSince reports whether the message was left at that instant or later.
func (s Store) ToldSince(message Message, since clock.Instant) bool {
	at, _ := safefile.ReadJSON[clock.Instant](s.file(string(message)), report.MaxSize)
	return at != nil && *at >= since
}

// Told reports whether the message applies to the request.
func (s Store) Told(message Message, request kind.Request) bool {
	return s.ToldSince(message, request.At)
}

// hold keeps the drain of one request waiting for the plugin.
type hold struct {
	Request string
	Until   clock.Instant
}

// Hold begins or renews a hold.
func (s Store) Hold(request string, until clock.Instant) error {
	return safefile.WriteJSON(s.file("hold"), hold{request, until})
}

// Release lets a drain that is held go on.
func (s Store) Release() error { return safefile.Remove(s.file("hold")) }

// HeldUntil reports false if the request is not held. A time that has passed is that of a hold which has expired.
func (s Store) HeldUntil(request string) (clock.Instant, bool) {
	h, _ := safefile.ReadJSON[hold](s.file("hold"), report.MaxSize)
	if h == nil || h.Request != request {
		return 0, false
	}
	return h.Until, true
}

// Each source has a file of its own, so that a cloud that withdraws its notice leaves a UPS's deadline in force.
func (s Store) deadlineFile(source report.Trigger) string {
	return s.file("deadline-" + string(source))
}

// SetDeadline replaces a source's deadline. The drain that is running keeps to it, and so does any that follows.
func (s Store) SetDeadline(source report.Trigger, d kind.Deadline) error {
	if !d.Set() {
		return safefile.Remove(s.deadlineFile(source))
	}
	return safefile.WriteJSON(s.deadlineFile(source), d)
}

// DeadlineFrom returns a source's deadline, unless that has passed. The power has then stayed on after all.
func (s Store) DeadlineFrom(source report.Trigger) kind.Deadline {
	d, _ := safefile.ReadJSON[kind.Deadline](s.deadlineFile(source), report.MaxSize)
	if d == nil || !d.At.After(time.Now()) {
		return kind.Deadline{}
	}
	return *d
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

// History reads the stored reports. A report on disk cannot say that its drain has
// died, so History checks it against the journal and the lock.
type History struct {
	report.Store
	journal Store
}

// HistoryAt returns a node's history.
func HistoryAt(paths config.Paths) History {
	return History{report.Store{Dir: paths.Reports()}, StoreAt(paths)}
}

// Load reads the report with that ID, or the latest if the ID is empty.
func (h History) Load(id string) (*report.Report, error) {
	r, err := h.Store.Load(id)
	if err != nil {
		return nil, err
	}
	// The lock is read first, so that a drain that ends meanwhile is not taken for dead.
	draining := h.journal.Draining()
	if state, _ := h.journal.Load(); state != nil && state.ID == r.ID {
		r = state.Report()
		if draining {
			return r, nil
		}
	}
	r.Abandon()
	return r, nil
}

// LastToStopPods returns the latest report of a drain that began to stop a container.
func (h History) LastToStopPods() (*report.Report, error) {
	ids, err := h.IDs()
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		if r, err := h.Load(id); err != nil || r.TouchedAPod() {
			return r, err
		}
	}
	return nil, report.ErrNone
}

// Stopping returns the sandbox IDs of the pods that a running drain is stopping now.
func (s Store) Stopping() map[string]bool {
	sandboxes := map[string]bool{}
	if state, _ := s.Load(); state != nil && s.Draining() {
		for _, pod := range state.Pods {
			for _, id := range pod.Sandboxes[pod.SandboxesStopped:] {
				sandboxes[id] = pod.Terminating() && !state.spares(pod)
			}
		}
	}
	return sandboxes
}
