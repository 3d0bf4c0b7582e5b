package drain

import (
	"context"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/internal/node/drain/pod"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/report"
)

func TestAJobThatTheDrainInterruptsHasNotSucceeded(t *testing.T) {
	for how, job := range map[string]fakeContainer{
		"it checkpoints at its signal": {need: 3 * second},
		"its signal is passed down":    {need: never, deaf: true, child: 3 * second},
		"it exits at the last call":    {need: never, child: 3 * second},
		"its hook tells it to stop":    {hook: execHook("5s")},
	} {
		for _, name := range []string{"job", "retry"} {
			for occasion, run := range map[string]func(*fakeCluster) *report.Report{
				"a reboot":        func(c *fakeCluster) *report.Report { return c.run(c.request(time.Hour)) },
				"a planned drain": func(c *fakeCluster) *report.Report { return c.run(c.plannedRequest(0)) },
				"kubelet running": func(c *fakeCluster) *report.Report { return c.run(keepingKubelet(c.plannedRequest(0))) },
			} {
				onFakeClock(t, how+": "+name+" and "+occasion, func(t *testing.T) {
					job.name, job.grace = name, 30
					if job.hook != "" {
						job.exitAt = time.Now().Add(2 * second)
					}
					c := newFakeCluster(job)
					r := run(c)
					if !c.exits[name][name].CutOff || !strings.Contains(find(r, name).Reason, "counts as failed") {
						t.Errorf("got the exits %+v and the reason %q, want it cut off", c.exits[name], find(r, name).Reason)
					}
					// Its logs can still be read.
					c.requireNo(t, "remove")
				})
			}
		}
	}
	onFakeClock(t, "after an abort", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "job", grace: 30, need: 3 * second})
		c.run(c.request(time.Hour), func(d *Drain) { d.AskedToAbort = c.after(second) })
		if !c.exits["job"]["job"].CutOff {
			t.Errorf("got the exits %+v, want it cut off", c.exits["job"])
		}
	})
	onFakeClock(t, "a kubelet that is running hears of it before it could say otherwise", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "job", grace: 30})
		c.run(keepingKubelet(c.plannedRequest(0)))
		c.requireOrder(t, "finish job", "sandbox job")
	})
	onFakeClock(t, "even if the runtime is slow to give its exit code", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "job", grace: 30, need: second})
		c.run(keepingKubelet(c.plannedRequest(0)), func(d *Drain) { d.Runtime.CRI = slowToReportExits{d.Runtime.CRI, c.after(time.Minute)} })
		c.require(t, "1s finish job", "11s finish job", "11s sandbox job")
		if exit, known := c.exits["job"]["job"]; known {
			t.Errorf("got the exit %+v, which the runtime has not given", exit)
		}
	})
	for _, name := range []string{"job", "retry"} {
		onFakeClock(t, "and before the runtime has told kubelet of the exit: "+name, func(t *testing.T) {
			c := newFakeCluster(fakeContainer{name: name, grace: 30, need: second, code: 3})
			c.run(keepingKubelet(c.plannedRequest(0)), func(d *Drain) { d.Runtime.CRI = slowToReportExits{d.Runtime.CRI, c.after(5 * second)} })
			c.require(t, "1s finish "+name, "5s finish "+name, "5s sandbox "+name)
			if exit := c.exits[name][name]; exit.Code != 3 {
				t.Errorf("got the exit %+v in the end, want the true code", exit)
			}
		})
	}
	onFakeClock(t, "without the API server, kubelet finds no exit status to believe", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "job", grace: 30, need: second}, fakeContainer{name: "job-that-fails", grace: 30, code: 1}, barePod())
		c.downAt = 0
		c.run(c.request(time.Hour))
		c.require(t, "4s remove job")
	})
}

func TestAJobThatFinishesItsWorkInTimeHasSucceeded(t *testing.T) {
	for how, job := range map[string]fakeContainer{
		"it ignores its signal":         {deaf: true},
		"it ends during a hook's sleep": {hook: `{"sleep": {"seconds": 20}}`},
	} {
		onFakeClock(t, how, func(t *testing.T) {
			job.name, job.grace, job.exitAt = "job", 30, time.Now().Add(10*second)
			c := newFakeCluster(job)
			c.run(c.request(time.Hour))
			if exit, finished := c.exits["job"]["job"]; !finished || exit != (kube.Exit{}) {
				t.Errorf("got the exits %+v, want a plain 0", c.exits["job"])
			}
		})
	}
}

// slowToReportExits has every container as running, until it has caught up.
type slowToReportExits struct {
	pod.CRI
	caughtUp func() bool
}

func (r slowToReportExits) ContainerStatus(
	ctx context.Context, request *runtimeapi.ContainerStatusRequest, options ...grpc.CallOption,
) (*runtimeapi.ContainerStatusResponse, error) {
	reply, err := r.CRI.ContainerStatus(ctx, request, options...)
	if err == nil && !r.caughtUp() {
		reply.Status.State = runtimeapi.ContainerState_CONTAINER_RUNNING
	}
	return reply, err
}
