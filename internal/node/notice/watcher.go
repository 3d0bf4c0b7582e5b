package notice

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"gracebridge/internal/config"
	"gracebridge/internal/safefile"
)

const (
	// planInterval is how often the plan is taken again while a notice waits.
	planInterval = 30 * time.Second
	// quietPeriod is how long after a warning the same one is not logged again.
	quietPeriod = time.Hour
)

// Node is what a notice acts on.
type Node interface {
	// Longest returns how long the pods that run now could take to stop.
	Longest(ctx context.Context) time.Duration
	// KeepTo makes the notice's deadline that of every drain, even of one that is running. The zero notice has none.
	KeepTo(n Notice) error
	// DrainFor returns once a drain is at work on the notice.
	DrainFor(ctx context.Context, n Notice) error
	// DrainCompleted reports whether the node has been drained, and has not been resumed.
	DrainCompleted(ctx context.Context) bool
	// CallOff takes back what DrainFor has done. It must be called until it reports true.
	CallOff(ctx context.Context) (bool, error)
}

// Watcher polls the cloud's metadata service, and acts on its notices.
type Watcher struct {
	Config config.Config
	Paths  config.Paths
	Log    logrus.FieldLogger
	Node   Node
	// Changed is called with the first status, and with each that differs from the one before.
	Changed func(Status)

	service service
	status  Status
	saved   []byte
	// keptTo is the notice that Node.KeepTo last had, or nil before the first call.
	keptTo  *Notice
	longest time.Duration
	planned time.Time
	warned  map[string]time.Time
}

// Run works until ctx is done. With notices off, it does nothing.
func (w *Watcher) Run(ctx context.Context) {
	cloud := Chosen(w.Config, w.Paths)
	if cloud == config.NoCloud {
		return
	}
	w.Log.WithField("endpoint", endpointOf(w.Config)).Info("Listening for the notices of " + cloud.Name())
	w.watch(ctx, cloud, clouds[cloud].open(w.Config))
}

func (w *Watcher) watch(ctx context.Context, cloud config.Cloud, s service) {
	w.service, w.status, w.warned = s, LoadStatus(cloud, w.Paths), map[string]time.Time{}
	// The configuration may have turned a feed off since the last run.
	w.status.Problems, w.status.Notices = map[string]string{}, slices.DeleteFunc(w.status.Notices, func(e Entry) bool {
		return !slices.ContainsFunc(s.feeds, func(f feed) bool { return f.name == e.Feed })
	})
	readings := make(chan reading)
	var polling sync.WaitGroup
	defer polling.Wait()
	polling.Go(func() { s.poll(ctx, readings) })
	for ctx.Err() == nil {
		w.act(ctx)
		// A notice that is known falls due even if the service has stopped answering.
		var tick <-chan time.Time
		if len(w.status.Notices) > 0 || w.status.Draining || w.status.Advised {
			tick = time.After(time.Second)
		}
		select {
		case r := <-readings:
			if ctx.Err() == nil {
				w.take(r)
			}
		case <-tick:
		case <-ctx.Done():
		}
	}
}

func (w *Watcher) take(r reading) {
	if errors.Is(r.err, errNoNews) {
		delete(w.status.Problems, r.feed)
		return
	}
	if r.err != nil {
		if _, tooLarge := errors.AsType[*http.MaxBytesError](r.err); tooLarge {
			r.err = fmt.Errorf("the reply is larger than the limit of %d KiB", maxReplySize>>10)
		}
		w.status.Problems[r.feed] = fmt.Sprintf("%.300s", r.err)
		w.warn("The cloud's metadata service is failing, so a notice may be missed", errors.New(w.status.Problem()))
		return
	}
	delete(w.status.Problems, r.feed)
	if r.feed == machineFeed {
		w.status.OnDemand = r.onDemand
		return
	}
	before := slices.Clone(w.status.Notices)
	w.status.take(r.feed, r.notices, r.since, time.Now())
	w.logMissing(w.status.Notices, before, "The cloud has given notice")
	w.logMissing(before, w.status.Notices, "The cloud no longer lists a notice")
}

// logMissing logs each of the entries that is not among the others.
func (w *Watcher) logMissing(entries, others []Entry, message string) {
	for _, e := range entries {
		if slices.ContainsFunc(others, func(other Entry) bool { return other.ID == e.ID }) {
			continue
		}
		fields := logrus.Fields{"reason": e.Reason}
		if !e.Deadline.IsZero() {
			fields["deadline"] = e.Deadline.UTC().Format(time.RFC3339)
		}
		w.Log.WithFields(fields).Warn(message)
	}
}

// warn logs an error, if there is one, unless it has logged the same message lately.
func (w *Watcher) warn(message string, err error) {
	if last, before := w.warned[message]; err != nil && (!before || time.Since(last) > quietPeriod) {
		w.warned[message] = time.Now()
		w.Log.WithError(err).Warn(message)
	}
}

// act does whatever is due. What fails is tried again a second later.
func (w *Watcher) act(ctx context.Context) {
	defer w.save()
	waiting := slices.ContainsFunc(w.status.Notices, func(e Entry) bool { return !e.Begun && !e.AtOnce && e.ahead(time.Now()) })
	if waiting && time.Since(w.planned) > planInterval {
		w.longest, w.planned = w.Node.Longest(ctx), time.Now()
	}
	now := time.Now()
	w.status.schedule(w.Config, w.longest, now)
	if deadline := w.status.deadline(now); w.keptTo == nil || *w.keptTo != deadline {
		err := w.Node.KeepTo(deadline)
		w.warn("Cannot store the notice's deadline", err)
		if err == nil {
			w.keptTo = &deadline
		}
	}

	drain, advice := false, false
	for i := range w.status.Notices {
		e := &w.status.Notices[i]
		if e.due(now) && e.Misses == 0 {
			w.serve(ctx, e)
		}
		if e.holds(now) {
			drain, advice = drain || !e.Advice, advice || e.Advice
		}
	}
	adviceHasGone := w.status.Advised && !advice
	if !drain && (w.status.Draining || adviceHasGone) {
		back, err := w.Node.CallOff(ctx)
		w.warn("The notice has gone, and the node stays drained", err)
		w.status.Draining, w.status.Advised = w.status.Draining && !back, w.status.Advised && !back
	}
}

// serve takes the next step for a notice that is due.
func (w *Watcher) serve(ctx context.Context, e *Entry) {
	switch {
	case !e.Begun:
		w.status.Draining, w.status.Advised = w.status.Draining || !e.Advice, w.status.Advised || e.Advice
		w.save()
		err := w.Node.DrainFor(ctx, e.Notice)
		w.warn("Cannot begin the notice's drain yet", err)
		e.Begun = err == nil
	case e.Approve && !e.Approved && w.Node.DrainCompleted(ctx):
		err := w.service.approve(ctx, e.ID)
		w.warn("Cannot approve the event, so it waits for its time", err)
		e.Approved = err == nil
	}
}

func (w *Watcher) save() {
	content, err := json.Marshal(w.status)
	if err == nil && !bytes.Equal(content, w.saved) {
		w.saved = content
		err = errors.Join(os.MkdirAll(w.Paths.RunDir(), 0o755), safefile.Write(statusFile(w.Paths), content, 0o644))
		w.Changed(w.status)
	}
	w.warn("Cannot store the cloud's notices", err)
}
