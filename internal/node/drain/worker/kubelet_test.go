package worker

import (
	"context"
	"io"
	"testing"

	"github.com/sirupsen/logrus"

	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/report"
	"gracebridge/internal/testkit/fakesystemd"
)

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
			w, manager := New(config.Default(), config.PathsUnder(t.TempDir()), &logrus.Logger{Out: io.Discard}), fakesystemd.New()
			w.Connect = func(context.Context) (Systemd, error) { return manager, nil }
			manager.Units[grace.KubeletUnit], manager.Units["kubepods.slice"] = c.kubelet, c.slice
			j := w.openJournal(t.Context(), kind.Shutdown(kind.Basis{ID: "a"}, c.shutdown, 0, false))
			defer j.Close()
			if got := w.kubelet(t.Context(), j).CanStartPods(t.Context()); got != c.want {
				t.Errorf("got %t, want %t", got, c.want)
			}
		})
	}
}
