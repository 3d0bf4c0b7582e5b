package notice

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"

	"gracebridge/internal/config"
)

// world is a cloud with one feed, and a node whose pods need 6 minutes and whose drain takes 1. Its lead is 10 minutes.
type world struct {
	t     *testing.T
	paths config.Paths
	start time.Time
	log   bytes.Buffer
	stop  func()

	mu      sync.Mutex
	notices []Notice
	err     error
	refusal error
	began   time.Time
	events  []string
}

func inWorld(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, paths: config.PathsUnder(t.TempDir()), start: time.Now()}
		w.runDaemon()
		defer func() { w.stop() }()
		// The test then never acts at the very instant of a poll.
		time.Sleep(time.Millisecond)
		test(w)
	})
}

func (w *world) locked(use func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	use()
}

func (w *world) note(what string) {
	w.locked(func() { w.events = append(w.events, fmt.Sprint(time.Since(w.start).Truncate(time.Second), " ", what)) })
}

func (w *world) runDaemon() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	w.stop = func() { cancel(); running.Wait() }
	log := logrus.New()
	log.Out = &w.log
	watcher := &Watcher{Config: config.Default(), Paths: w.paths, Log: log, Node: w, Changed: func(Status) {}}
	running.Go(func() {
		watcher.watch(ctx, config.Azure, service{
			preemptible: func(context.Context) (bool, error) { return false, nil },
			approve:     func(context.Context, string) error { w.note("approve"); return nil },
			feeds: []feed{{"events", time.Second, func(context.Context) (notices []Notice, err error) {
				w.locked(func() { notices, err = w.notices, w.err })
				return notices, err
			}}},
		})
	})
}

func (w *world) restartDaemon() {
	w.stop()
	w.runDaemon()
}

// answer has the cloud give this reply for that long.
func (w *world) answer(d time.Duration, err error, notices ...Notice) {
	w.locked(func() { w.notices, w.err = notices, err })
	time.Sleep(d)
}

func (w *world) require(want ...string) {
	w.t.Helper()
	synctest.Wait()
	if !slices.Equal(w.events, want) {
		w.t.Errorf("got %q, want %q", w.events, want)
	}
}

func (w *world) status() Status {
	synctest.Wait()
	return LoadStatus(config.Azure, w.paths)
}

func (*world) Longest(context.Context) time.Duration { return 6 * time.Minute }

func (w *world) KeepTo(n Notice) error {
	if !n.Deadline.IsZero() {
		w.note(fmt.Sprint("deadline ", n.Deadline.Sub(w.start)))
	}
	return nil
}

func (w *world) DrainFor(context.Context, Notice) (err error) {
	w.locked(func() { err = w.refusal })
	if err == nil {
		w.began = time.Now()
		w.note("drain")
	}
	return err
}

func (w *world) DrainCompleted(context.Context) bool { return time.Since(w.began) >= time.Minute }

func (w *world) CallOff(context.Context) (bool, error) {
	w.note("call off")
	return true, nil
}

func (w *world) in(d time.Duration) Notice {
	return Notice{ID: "a", Reason: "work", Deadline: w.start.Add(d)}
}

var errDown = errors.New("down")

func TestAFarNoticeWaitsThroughARestartAndAnOutage(t *testing.T) {
	inWorld(t, func(w *world) {
		w.answer(time.Minute, nil, w.in(3*time.Hour))
		if e := w.status().Ending(time.Hour, time.Now()); e.Reason != "work" || e.Begins.Sub(w.start) != 171*time.Minute+40*time.Second || e.Budget != 485*time.Second {
			w.t.Errorf("%+v", e)
		}
		w.answer(time.Second, errDown)
		w.restartDaemon()
		w.answer(4*time.Hour, errDown)
		w.require("2h51m40s deadline 3h0m0s", "2h51m40s drain", "3h15m0s call off")
		if lines := strings.Count(w.log.String(), "is failing"); lines > 6 || w.status().Problem() != "events: down" {
			w.t.Errorf("%d lines, and the problem is %q", lines, w.status().Problem())
		}
		w.answer(time.Second, nil, w.in(3*time.Hour))
		if w.status().Problem() != "" {
			w.t.Error("the problem outlives the outage")
		}
	})
}

func TestARestartNeitherRepeatsADrainNorMovesItsDeadline(t *testing.T) {
	inWorld(t, func(w *world) {
		w.answer(10*time.Second, nil, Notice{ID: "a", Within: 30 * time.Second, AtOnce: true})
		w.restartDaemon()
		time.Sleep(time.Hour)
		w.require("1s deadline 30s", "1s drain", "10s deadline 30s", "15m30s call off")
	})
}

func TestAWithdrawnNoticeIsCalledOff(t *testing.T) {
	inWorld(t, func(w *world) {
		w.answer(10*time.Second, nil, w.in(5*time.Minute))
		// Neither a few wrong replies nor any number of failures withdraw it.
		w.answer(2*time.Second, nil)
		w.answer(time.Second, nil, w.in(5*time.Minute))
		w.answer(47*time.Second, errDown)
		w.require("1s deadline 5m0s", "1s drain")

		w.stop()
		w.answer(time.Minute, nil)
		w.runDaemon()
		time.Sleep(time.Minute)
		w.require("1s deadline 5m0s", "1s drain", "2m0s deadline 5m0s", "2m2s call off")
	})
}

func TestANoticeThatIsPutOffIsCalledOffAndWaitedForAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		w.answer(10*time.Second, nil, w.in(5*time.Minute))
		w.answer(2*time.Hour, nil, w.in(2*time.Hour))
		w.require("1s deadline 5m0s", "1s drain", "11s call off", "1h51m40s deadline 2h0m0s", "1h51m40s drain")
	})
}

func TestAnEventThatIsOverStartsNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.answer(time.Minute, nil, w.in(-time.Second), Notice{ID: "b", Started: true, AtOnce: true})
		w.require()
	})
}

func TestADrainThatCannotBeginIsTriedAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		w.locked(func() { w.refusal = errDown })
		w.answer(time.Minute, nil, w.in(5*time.Minute))
		w.locked(func() { w.refusal = nil })
		time.Sleep(time.Minute)
		w.require("1s deadline 5m0s", "1m1s drain")
		if strings.Count(w.log.String(), "Cannot begin") != 1 {
			w.t.Error(w.log.String())
		}
	})
}

func TestAnEventIsApprovedOnceAndAfterTheDrain(t *testing.T) {
	inWorld(t, func(w *world) {
		event := w.in(5 * time.Minute)
		event.Approve = true
		w.answer(2*time.Minute, nil, event)
		event.Started, event.Deadline = true, time.Time{}
		w.answer(time.Hour, nil, event)
		w.require("1s deadline 5m0s", "1s drain", "1m1s approve", "20m0s call off")
	})
}

func TestANoticeIsCountedFromTheLastGoodReply(t *testing.T) {
	for outage, want := range map[time.Duration]time.Duration{20 * time.Minute: time.Hour, 2 * time.Hour: 2*time.Hour + 15*time.Minute + time.Second} {
		inWorld(t, func(w *world) {
			w.answer(outage, errDown)
			w.answer(time.Second, nil, Notice{ID: "a", Within: time.Hour})
			if got := w.status().Next(time.Now()).Deadline.Sub(w.start); got != want {
				t.Errorf("after %s: got %s", outage, got)
			}
		})
	}
}

func TestNeitherAdviceNorNoNewsDecidesAWithdrawal(t *testing.T) {
	inWorld(t, func(w *world) {
		advice := Notice{ID: "b", AtOnce: true, Advice: true}
		w.answer(10*time.Second, nil, advice)
		w.answer(10*time.Second, nil, advice, w.in(5*time.Minute))
		w.answer(40*time.Second, errNoNews)
		if w.status().Problem() != "" {
			t.Error(w.status().Problem())
		}
		w.answer(time.Minute, nil, advice)
		w.require("1s drain", "11s deadline 5m0s", "11s drain", "1m3s call off")
	})
}

func TestANodeWhosePowerIsNeverCutComesBack(t *testing.T) {
	for want, notice := range map[string]func(*world) Notice{
		"1s deadline 5m0s, 1s drain, 20m0s call off": func(w *world) Notice { return w.in(5 * time.Minute) },
		"1s drain, 2h0m1s call off":                  func(*world) Notice { return Notice{ID: "a", AtOnce: true} },
		"51m40s drain, 3h15m0s call off": func(w *world) Notice {
			return Notice{ID: "a", Advice: true, Deadline: w.start.Add(time.Hour), Until: w.start.Add(3 * time.Hour)}
		},
	} {
		inWorld(t, func(w *world) {
			w.answer(5*time.Hour, nil, notice(w))
			w.require(strings.Split(want, ", ")...)
		})
	}
}
