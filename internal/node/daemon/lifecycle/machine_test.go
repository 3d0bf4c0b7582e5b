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
		m := &Machine{Paths: config.PathsUnder(t.TempDir()), Host: host, Updated: wait.NewBell(), Uptime: func() time.Duration { return time.Hour }}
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

// A drain whose hold expires lifts its own cordon, so the daemon never sees the node out of service.
func TestAReleasedPodIsEvictedAnHourAfterTheHold(t *testing.T) {
	const ended = 9 * time.Hour
	m := &Machine{Paths: config.PathsUnder(t.TempDir()), Host: &refusedReboot{}, Uptime: func() time.Duration { return ended }}
	m.memory.State = state{}.next(observationOf(time.Minute, "1 ready@1 web=a db=a"))
	m.memory.Requests.Active = &nodeapi.Request{ID: "a"}
	m.finishRequest(t.Context())
	for after, want := range map[time.Duration]int{time.Hour - time.Second: 0, time.Hour: 1} {
		o := observationOf(ended+after, "1 ready@1 web=a db=a")
		o.pods[0].Annotations = map[string]string{nodeapi.ReleasedAnnotation: nodeapi.Released{Deployment: "web", Hash: "1"}.Encode()}
		if got := m.memory.State.next(o).abandoned(o); len(got) != want {
			t.Errorf("after %s: got %d pods to evict, want %d", after, len(got), want)
		}
	}
}
