package drain

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/internal/config"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

// fakeCluster is an API server and a kubelet for a fakeNode, whose lock and log it shares.
// A pod's facts come from its name: see factsByName. One with db in its name has a CSI volume.
type fakeCluster struct {
	*fakeNode
	pods  map[string]kube.SeenPod
	inUse map[string]bool

	// The API server hangs from downAt until upAt, and refuses evictions until refuseUntil.
	downAt, upAt, refuseUntil time.Duration
	// guarded reports whether a budget of its own refuses the pod's eviction now. It is called with the lock held.
	guarded func(name string) bool
	// latency is how long it takes over each request. fails returns its error for a request that is made now, if any.
	latency    time.Duration
	fails      func() error
	answeredAt time.Time
	// peer is what a search for another Node would find now.
	peer func() plan.Peer
	// exits are those with which each pod was finished.
	exits map[string]map[string]kube.Exit
	// unstageTime is how long kubelet takes to release a volume after its pod has gone.
	unstageTime time.Duration
	// shared means that kubelet cannot be stopped, and that no container can start.
	shared     bool
	kubelet    context.Context
	endKubelet context.CancelFunc
	ending     map[string]bool
	// warnings are by pod.
	warnings map[string]plan.Warning
	// missedWarnings is how many of a pod's first warnings kubelet fails to write to its files.
	missedWarnings int
	// hold is that of the latest result.
	hold *nodeapi.Hold
}

func factsByName(name string) (facts plan.Facts) {
	name = name[strings.Index(name, "/")+1:]
	facts.DaemonSet = strings.HasPrefix(name, "daemon")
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
		warnings: map[string]plan.Warning{}, downAt: never, upAt: never, unstageTime: 8 * second, fails: func() error { return nil },
		peer: func() plan.Peer { return plan.PeerFound }, exits: map[string]map[string]kube.Exit{},
	}
	c.kubelet, c.endKubelet = context.WithCancel(context.Background())
	c.facts = map[string]plan.Facts{}
	for name := range c.ready {
		seen := kube.SeenPod{Ref: plan.Ref{Name: name, UID: name}, Facts: factsByName(name)}
		if c.containers[name+"-sidecar"] != nil {
			seen.Facts.Sidecars = []string{name + "-sidecar"}
		}
		c.pods[name], c.facts[name] = seen, seen.Facts
		if strings.Contains(name, "db") {
			c.claim("pv-"+name, name)
		}
	}
	go c.runKubelet()
	return c
}

func (c *fakeCluster) claim(volume, pod string) {
	seen := c.pods[pod]
	seen.Volumes = append(seen.Volumes, kube.Volume{Name: volume, Attachment: attachmentOf(volume)})
	c.pods[pod], c.inUse[attachmentOf(volume)] = seen, true
	c.publish(volume, pod)
}

// runKubelet notices, twice a second, each pod that has been deleted.
func (c *fakeCluster) runKubelet() {
	for wait.For(c.kubelet, 500*time.Millisecond-time.Microsecond) {
		c.set(func() {
			for name, seen := range c.pods {
				main := c.containers[name]
				if main != nil && !c.ending[name] && seen.Facts.Deletion != nil {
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
		c.set(func() { container = *c.latest(id) })
		id := container.name
		grace, began := seen.Facts.Deletion.Grace, time.Now()
		hook, cancel := context.WithTimeout(c.kubelet, grace)
		var handler corev1.LifecycleHandler
		_ = json.Unmarshal([]byte(container.hook), &handler)
		if handler.Exec != nil && !container.exited() {
			_, _ = c.ExecSync(hook, &runtimeapi.ExecSyncRequest{ContainerId: id, Cmd: handler.Exec.Command})
		}
		cancel()
		containers.Wait()
		containers.Go(func() {
			_, _ = c.StopContainer(c.kubelet, &runtimeapi.StopContainerRequest{ContainerId: id, Timeout: int64(max(grace-time.Since(began), 2*second) / second)})
		})
	}
	containers.Wait()
	if c.answer(c.kubelet, 0, "kubelet-ended", name, func() {
		c.ready[c.latest(name).pod] = false
		delete(c.pods, name)
	}) != nil {
		return
	}
	for _, volume := range seen.Volumes {
		if wait.For(c.kubelet, c.unstageTime) {
			_ = c.answer(c.kubelet, 0, "kubelet-unstaged", name, func() {
				delete(c.mounts, "/"+volume.Name+"/"+name)
				c.csi[volume.Name] = slices.DeleteFunc(c.csi[volume.Name], func(pod string) bool { return pod == name })
				if len(c.csi[volume.Name]) == 0 {
					delete(c.inUse, volume.Attachment)
					delete(c.mounts, "/"+volume.Name)
				}
			})
		}
	}
}

func (c *fakeCluster) CanStartPods(context.Context) bool { return !c.shared && c.kubelet.Err() == nil }

func (c *fakeCluster) Stop(context.Context) error {
	c.set(func() { c.log("stop", "kubelet") })
	c.endKubelet()
	return nil
}

// answer makes a change and logs it, after as many requests as the real client makes for it.
func (c *fakeCluster) answer(ctx context.Context, requests int, verb, object string, change func()) error {
	if now := time.Since(c.start); now >= c.downAt && now < c.upAt {
		wait.For(ctx, c.upAt-now)
	}
	for range requests {
		if c.latency > 0 {
			wait.For(ctx, c.latency)
		}
		if err := cmp.Or(ctx.Err(), c.fails()); err != nil {
			return err
		}
		c.set(func() { c.answeredAt = time.Now() })
	}
	if ctx.Err() == nil {
		c.set(func() {
			change()
			if verb != "" {
				c.log(verb, object)
			}
		})
	}
	return ctx.Err()
}

func (c *fakeCluster) AnsweredAt() (at time.Time) {
	c.set(func() { at = c.answeredAt })
	return at
}

func (c *fakeCluster) Look(ctx context.Context) (kube.View, error) {
	view := kube.View{Pods: map[string]kube.SeenPod{}, VolumesInUse: map[string]bool{}}
	return view, c.answer(ctx, 2, "", "", func() {
		maps.Copy(view.Pods, c.pods)
		maps.Copy(view.VolumesInUse, c.inUse)
	})
}

func (c *fakeCluster) Cordon(ctx context.Context, _ kube.Cordon) (time.Time, error) {
	return c.start, c.answer(ctx, 2, "cordon", "node", func() {})
}

func (c *fakeCluster) FindPeers(ctx context.Context) (map[string]plan.Peer, error) {
	peers := map[string]plan.Peer{}
	return peers, c.answer(ctx, 2, "find", "peers", func() {
		for name := range c.pods {
			peers[name] = c.peer()
		}
	})
}

func (c *fakeCluster) Uncordon(ctx context.Context) error {
	return c.answer(ctx, 2, "uncordon", "node", func() {})
}

func (c *fakeCluster) Warn(ctx context.Context, pod plan.Ref, warning plan.Warning) error {
	return c.answer(ctx, 1, "warn", pod.Name, func() { c.warnings[pod.Name] = warning })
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

// removeObject is the drain's doing. It is called with the lock held.
func (c *fakeCluster) removeObject(name string) {
	c.log("gone", name)
	delete(c.pods, name)
}

// markDeleted is called with the lock held.
func (c *fakeCluster) markDeleted(name string, grace time.Duration) {
	if seen, present := c.pods[name]; grace == 0 {
		c.removeObject(name)
	} else if present && seen.Facts.Deletion == nil {
		seen.Facts.Deletion = &plan.Deletion{Grace: grace}
		c.pods[name] = seen
	}
}

func (c *fakeCluster) MayEvict(ctx context.Context, pod plan.Ref) error {
	var guarded bool
	c.set(func() { guarded = c.guarded != nil && c.guarded(pod.Name) })
	if time.Since(c.start) >= c.refuseUntil && !guarded {
		return c.answer(ctx, 1, "", "", func() {})
	}
	return cmp.Or[error](c.answer(ctx, 1, "refuse", pod.Name, func() {}), apierrors.NewBadRequest("the disruption budget is spent"))
}

func (c *fakeCluster) Evict(ctx context.Context, pod plan.Ref, grace time.Duration) error {
	if err := c.MayEvict(ctx, pod); err != nil {
		return err
	}
	c.set(func() {
		c.markDeleted(pod.Name, grace)
		c.log("evict", pod.Name)
	})
	return c.answer(ctx, 1, "", "", func() {})
}

func (c *fakeCluster) Delete(ctx context.Context, pod plan.Ref, grace time.Duration) error {
	return c.answer(ctx, 1, "delete", pod.Name, func() { c.markDeleted(pod.Name, grace) })
}

func (c *fakeCluster) MarkUnready(ctx context.Context, pod plan.Ref, _ bool) error {
	return c.answer(ctx, 1, "unready", pod.Name, func() {})
}

func (c *fakeCluster) Finish(ctx context.Context, pod plan.Ref, exits map[string]kube.Exit) error {
	return c.answer(ctx, 3, "finish", pod.Name, func() {
		c.exits[pod.Name] = exits
		if c.pods[pod.Name].Facts.Deletion != nil {
			c.removeObject(pod.Name)
		}
	})
}

func (c *fakeCluster) FreeVolumes(ctx context.Context, attachments []string, stillUnused func() bool) (bool, error) {
	if err := c.answer(ctx, 1, "", "", func() {}); err != nil || !stillUnused() {
		return false, err
	}
	err := c.answer(ctx, 1, "", "", func() {
		for _, attachment := range attachments {
			if _, name, _ := strings.Cut(attachment, "^"); c.inUse[attachment] {
				delete(c.inUse, attachment)
				c.log("free", name)
			}
		}
	})
	return err == nil, err
}

func (c *fakeCluster) RenewLease(ctx context.Context) error {
	return c.answer(ctx, 1, "renew", "lease", func() {})
}

func (c *fakeCluster) SendEvent(ctx context.Context, event kube.Event) error {
	return c.answer(ctx, 1, event.Reason, cmp.Or(event.Pod, "node"), func() {})
}

func (c *fakeCluster) Publish(ctx context.Context, result nodeapi.Result) error {
	return c.answer(ctx, 1, "publish", string(result.Report.Outcome), func() { c.hold = result.Hold })
}

func (c *fakeCluster) SignOff(ctx context.Context) error {
	return c.answer(ctx, 3, "sign-off", "node", func() {})
}

// connect keeps the default timers.
func (c *fakeCluster) connect(d *Drain) {
	defaults := config.Default()
	d.Cluster, d.Kubelet, d.MayCordon = c, c, true
	d.APIServerTimeout, d.DisruptionBudgetWait, d.VolumeTimeout = defaults.APIServerTimeout, defaults.DisruptionBudgetWait, defaults.VolumeTimeout
}

// powerOffRequest is that of a power-off that nobody has announced.
func (c *fakeCluster) powerOffRequest(budget time.Duration) kind.Request {
	return kind.Shutdown(c.basis(budget, plan.Unplanned), report.PowerOff, 0, c.shared)
}

// plannedRequest is that of drain --hand-over.
func (n *fakeNode) plannedRequest(timeout time.Duration) kind.Request {
	return kind.Planned(n.basis(time.Hour, plan.Planned), kind.Terms{Timeout: timeout})
}

func keepingKubelet(planned kind.Request) kind.Request {
	return kind.KeepKubelet(planned.Basis, planned.Terms)
}

// after returns a function that reports true from that time on.
func (n *fakeNode) after(d time.Duration) func() bool {
	return func() bool { return time.Since(n.start) >= d }
}

// run serves a request to its end.
func (c *fakeCluster) run(request kind.Request, adjust ...func(*Drain)) *report.Report {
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

func (c *fakeCluster) FindOtherNode(ctx context.Context) (plan.Peer, error) {
	return c.peer(), c.answer(ctx, 2, "", "", func() {})
}
