package lifecycle

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"gracebridge/internal/config"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/wait"
)

// refusedReboot is a node whose drain ends after a minute, and that systemd then does not reboot.
type refusedReboot struct {
	Host
	drainEnds time.Time
	resumedAt time.Time
}

func (h *refusedReboot) Finish(context.Context, nodeapi.Request) (bool, error) {
	if time.Now().Before(h.drainEnds) {
		return false, nil
	}
	h.resumedAt = time.Now()
	return true, errors.New("no reboot has followed")
}

func TestAFailedRequestIsUndoneWithoutAnAPIServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := &refusedReboot{drainEnds: time.Now().Add(time.Minute)}
		m := &Machine{Paths: config.PathsUnder(t.TempDir()), Host: host, Updated: wait.NewBell()}
		m.memory.Requests = requests{Active: &nodeapi.Request{ID: "a"}, Answer: nodeapi.Answer{ID: "a", Status: nodeapi.Accepted}}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		m.Run(ctx)
		if late := host.resumedAt.Sub(host.drainEnds); late < 0 || late > tick {
			t.Errorf("the node was resumed %s after its drain, want within %s", late, tick)
		}

		restarted := &Machine{Paths: m.Paths}
		restarted.Load()
		if got := restarted.memory.Requests; got.Active != nil || got.Answer.Status != nodeapi.Failed {
			t.Errorf("the next daemon finds %+v, want the failure", got)
		}
	})
}
