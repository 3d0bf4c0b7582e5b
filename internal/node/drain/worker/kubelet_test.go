package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/sirupsen/logrus"

	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/drain"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/report"
	"gracebridge/internal/testkit/fakesystemd"
)

func newWorker(t *testing.T) (Worker, *fakesystemd.Manager) {
	w, manager := New(config.Default(), config.PathsUnder(t.TempDir()), &logrus.Logger{Out: io.Discard}), fakesystemd.New()
	w.Connect = func(context.Context) (Systemd, error) { return manager, nil }
	return w, manager
}

func TestWhenKubeletCanStartPods(t *testing.T) {
	for name, c := range map[string]struct {
		shutdown       report.Shutdown
		kubelet, slice string
		want           bool
	}{
		"it has stopped":                                {kubelet: "inactive"},
		"it runs at a shutdown, with scopes":            {shutdown: report.Reboot, kubelet: "active", slice: "active"},
		"it runs at a shutdown, with cgroupfs":          {shutdown: report.Reboot, kubelet: "active", want: true},
		"it runs on a node that stays up":               {kubelet: "active", slice: "active", want: true},
		"it will not stop at a shutdown, with cgroupfs": {shutdown: report.Reboot, kubelet: "deactivating", want: true},
	} {
		t.Run(name, func(t *testing.T) {
			w, manager := newWorker(t)
			manager.Units[grace.KubeletUnit], manager.Units["kubepods.slice"] = c.kubelet, c.slice
			j := w.openJournal(t.Context(), kind.Shutdown(kind.Basis{ID: "a"}, c.shutdown, 0, false))
			defer j.Close()
			if got := w.kubelet(t.Context(), j).CanStartPods(t.Context()); got != c.want {
				t.Errorf("got %t, want %t", got, c.want)
			}
		})
	}
}

func TestKubeletRunsAgainIfALaterPhaseIsRefused(t *testing.T) {
	planned, keeping := kind.Planned(kind.Basis{}, kind.Terms{}), kind.KeepKubelet(kind.Basis{}, kind.Terms{})
	for name, c := range map[string]struct {
		served journal.Progress
		orders string
	}{
		"after kubelet was stopped": {journal.Progress{Request: planned, PhasesAsked: 1}, "[start kubelet.service]"},
		"before that":               {journal.Progress{Request: planned}, "[]"},
		"in a drain that keeps it":  {journal.Progress{Request: keeping, PhasesAsked: 1}, "[]"},
	} {
		w, manager := newWorker(t)
		err := w.followUp(t.Context(), c.served.Request, c.served, drain.ErrTimedOut)
		if !errors.Is(err, drain.ErrTimedOut) || fmt.Sprint(manager.Orders) != c.orders {
			t.Errorf("%s: got %v and the orders %q, want the timeout and %s", name, err, manager.Orders, c.orders)
		}
	}
}
