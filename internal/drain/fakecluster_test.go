package drain

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/fleet"
	"gracebridge/internal/kube"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

// fakeCluster is an API server and a kubelet for a fakeNode, whose lock and log it shares.
// A pod's facts come from its name: see factsByName. One with a mount has a volume.
type fakeCluster struct {
	*fakeNode
	pods  map[string]kube.SeenPod
	inUse map[string]bool

	// The API server hangs from downAt until upAt, and refuses evictions until refuseUntil.
	downAt, upAt, refuseUntil time.Duration
	// unstageTime is how long kubelet takes to release a volume after its pod has gone.
	unstageTime time.Duration
	// shared means that kubelet cannot be stopped, and hung that it has failed without exiting.
	shared, hung bool
	kubelet      context.Context
	endKubelet   context.CancelFunc
	ending       map[string]bool
	// warnings are by pod.
	warnings map[string]plan.Warning
	// missedWarnings is how many of a pod's first warnings kubelet fails to write to its files.
	missedWarnings int
}

func factsByName(name string) (facts plan.Facts) {
	name = name[strings.Index(name, "/")+1:]
	facts.DaemonSet = strings.HasPrefix(name, "daemon")
	facts.Probed = strings.HasSuffix(name, "probed")
	switch {
	case strings.HasPrefix(name, "web"), strings.HasPrefix(name, "db"):
		facts.Controller = "ReplicaSet.apps"
	case strings.HasPrefix(name, "job"):
		facts.Controller, facts.NeverRestarts = "Job.batch", true
	case strings.HasPrefix(name, "retry"):
		facts.Controller, facts.RestartsOnFailure = "Job.batch", true
	}
	return facts
}

func newFakeCluster(containers ...fakeContainer) *fakeCluster {
	c := &fakeCluster{
		fakeNode: newFakeNode(containers...), pods: map[string]kube.SeenPod{}, inUse: map[string]bool{}, ending: map[string]bool{},
		warnings: map[string]plan.Warning{}, downAt: never, upAt: never, unstageTime: 8 * second,
	}
	c.kubelet, c.endKubelet = context.WithCancel(context.Background())
	c.facts = map[string]plan.Facts{}
	for name := range c.ready {
		seen := kube.SeenPod{Name: name, Facts: factsByName(name)}
		if c.containers[name+"-sidecar"] != nil {
			seen.Facts.Sidecars = []string{name + "-sidecar"}
		}
		if strings.Contains(name, "db") {
			seen.Volumes, c.inUse[name], c.mounts["/"+name] = []kube.Volume{{Name: "pv-" + name, Attachment: name}}, true, name
		}
		c.pods[name], c.facts[name] = seen, seen.Facts
	}
	go c.runKubelet()
	return c
}

// runKubelet notices, twice a second, each pod that has been deleted or has ended for good.
func (c *fakeCluster) runKubelet() {
	for wait.For(c.kubelet, 500*time.Millisecond-time.Microsecond) {
		c.set(func() {
			for name, seen := range c.pods {
				main := c.containers[name]
				if main != nil && !c.ending[name] && (seen.Facts.Deletion != nil || seen.Facts.NeverRestarts && main.exited()) {
					c.ending[name] = true
					go c.endPod(name, seen)
				}
			}
		})
	}
}

func (c *fakeCluster) endPod(name string, seen kube.SeenPod) {
	var containers sync.WaitGroup
	for _, id := range slices.Concat([]string{name}, seen.Facts.Sidecars) {
		var container fakeContainer
		c.set(func() { container = *c.containers[id] })
		grace := time.Duration(container.grace) * second
		if seen.Facts.Deletion != nil {
			grace = seen.Facts.Deletion.Grace
		}
		began := time.Now()
		hook, cancel := context.WithTimeout(c.kubelet, grace)
		var handler corev1.LifecycleHandler
		if _ = json.Unmarshal([]byte(container.hook), &handler); handler.Exec != nil && !container.exited() {
			_, _ = c.ExecSync(hook, &runtimeapi.ExecSyncRequest{ContainerId: id, Cmd: handler.Exec.Command})
		}
		cancel()
		containers.Wait()
		containers.Go(func() {
			_, _ = c.StopContainer(c.kubelet, &runtimeapi.StopContainerRequest{ContainerId: id, Timeout: int64(max(grace-time.Since(began), 2*second) / second)})
		})
	}
	containers.Wait()
	if c.answer(c.kubelet, "kubelet-ended", name, func() {
		if c.ready[name], seen.Finished = false, true; seen.Facts.Deletion != nil {
			delete(c.pods, name)
		} else {
			c.pods[name] = seen
		}
	}) == nil && seen.Volumes != nil && wait.For(c.kubelet, c.unstageTime) {
		_ = c.answer(c.kubelet, "unstaged", name, func() {
			delete(c.inUse, name)
			delete(c.mounts, "/"+name)
		})
	}
}

func (*fakeCluster) CanStartPods(context.Context) bool { return false }

func (c *fakeCluster) hangKubelet() {
	c.set(func() { c.hung = c.kubelet.Err() == nil })
	c.endKubelet()
}

func (c *fakeCluster) Answers(ctx context.Context) bool {
	var hung bool
	if c.set(func() { hung = c.hung }); hung {
		<-ctx.Done()
	}
	return c.kubelet.Err() == nil
}

func (c *fakeCluster) Stop(context.Context) error {
	if !c.shared {
		c.set(func() {
			c.hung = false
			c.log("stop", "kubelet")
		})
		c.endKubelet()
	}
	return nil
}

// answer makes a change and logs it, as soon as the API server is up.
func (c *fakeCluster) answer(ctx context.Context, verb, object string, change func()) error {
	if now := time.Since(c.start); now >= c.downAt && now < c.upAt {
		wait.For(ctx, c.upAt-now)
	}
	if ctx.Err() == nil {
		c.set(func() {
			if change(); verb != "" {
				c.log(verb, object)
			}
		})
	}
	return ctx.Err()
}

func (c *fakeCluster) Look(ctx context.Context) (kube.View, error) {
	view := kube.View{Pods: map[string]kube.SeenPod{}, VolumesInUse: map[string]bool{}}
	return view, c.answer(ctx, "", "", func() {
		for name, seen := range c.pods {
			view.Pods[name] = seen
		}
		for name := range c.inUse {
			view.VolumesInUse[name] = true
		}
	})
}

func (c *fakeCluster) Cordon(ctx context.Context, _ string, _ time.Time) error {
	return c.answer(ctx, "cordon", "node", func() {})
}

func (c *fakeCluster) Warn(ctx context.Context, pod journal.Pod, warning plan.Warning) error {
	return c.answer(ctx, "warn", pod.Name, func() { c.warnings[pod.Name] = warning })
}

// VolumeFile shows a pod's deadline a second after the first warning that kubelet did not miss.
func (c *fakeCluster) VolumeFile(uid, _ string) (content []byte) {
	c.set(func() {
		if warned := c.times("warn", uid); len(warned) > c.missedWarnings && time.Since(c.start) >= warned[c.missedWarnings]+second {
			content = c.warnings[uid].Deadline.UTC().AppendFormat(nil, time.RFC3339)
		}
	})
	return content
}

// markDeleted is called with the lock held.
func (c *fakeCluster) markDeleted(name string, grace time.Duration) {
	if seen, present := c.pods[name]; grace == 0 {
		delete(c.pods, name)
	} else if present && seen.Facts.Deletion == nil {
		seen.Facts.Deletion = &plan.Deletion{Grace: grace, Deadline: time.Now().Add(grace)}
		c.pods[name] = seen
	}
}

func (c *fakeCluster) Evict(ctx context.Context, pod journal.Pod, grace time.Duration) error {
	if time.Since(c.start) < c.refuseUntil {
		return errors.Join(c.answer(ctx, "", "", func() {}), apierrors.NewTooManyRequests("the disruption budget is spent", 0))
	}
	return c.answer(ctx, "evict", pod.Name, func() { c.markDeleted(pod.Name, grace) })
}

func (c *fakeCluster) Delete(ctx context.Context, pod journal.Pod, grace time.Duration) error {
	return c.answer(ctx, "delete", pod.Name, func() { c.markDeleted(pod.Name, grace) })
}

func (c *fakeCluster) Withdraw(ctx context.Context, pod journal.Pod) error {
	return c.answer(ctx, "withdraw", pod.Name, func() {})
}

func (c *fakeCluster) Finish(ctx context.Context, pod journal.Pod, _ map[string]kube.Exit) error {
	return c.answer(ctx, "finish", pod.Name, func() {
		if c.pods[pod.Name].Facts.Deletion != nil {
			delete(c.pods, pod.Name)
		}
	})
}

func (c *fakeCluster) RenewLease(ctx context.Context) error {
	return c.answer(ctx, "renew", "lease", func() {})
}

func (c *fakeCluster) Tell(ctx context.Context, event kube.Event) error {
	return c.answer(ctx, event.Reason, cmp.Or(event.Pod, "node"), func() {})
}

func (c *fakeCluster) Publish(ctx context.Context, result fleet.Result) error {
	return c.answer(ctx, "publish", string(result.Report.Outcome), func() {})
}

func (c *fakeCluster) SignOff(ctx context.Context) error {
	return c.answer(ctx, "sign-off", "node", func() {})
}

func (c *fakeCluster) connect(d *Drain) {
	d.Cluster, d.Kubelet, d.MayCordon, d.APIServerTimeout, d.DisruptionBudgetWait = c, c, true, 3*second, time.Minute
}

func (c *fakeCluster) powerOffRequest(budget time.Duration) journal.Request {
	request := c.request(budget)
	request.Shutdown, request.HandOver = report.PowerOff, true
	return request
}

// run serves a request to its end.
func (c *fakeCluster) run(request journal.Request, adjust ...func(*Drain)) *report.Report {
	defer c.endKubelet()
	return c.serve(context.Background(), request, append([]func(*Drain){c.connect}, adjust...)...)
}

// requireOrder takes events as "verb object". Each must have happened once, and in this order.
func (n *fakeNode) requireOrder(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for _, e := range n.events {
		if slices.Contains(want, e.verb+" "+e.object) {
			got = append(got, e.verb+" "+e.object)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("want %q in %q", want, n.events)
	}
}

// requireAt checks that an event happened once, and no more than 3 s after it was due.
func (n *fakeNode) requireAt(t *testing.T, due time.Duration, verb, object string) {
	t.Helper()
	if times := n.times(verb, object); len(times) != 1 || times[0] < due || times[0] > due+3*second {
		t.Errorf("want %s %s at %s in %q", verb, object, due, n.events)
	}
}

func (n *fakeNode) requireNo(t *testing.T, verbs ...string) {
	t.Helper()
	if slices.ContainsFunc(n.events, func(e event) bool { return slices.Contains(verbs, e.verb) }) {
		t.Errorf("want no %q in %q", verbs, n.events)
	}
}
