package kube

import (
	"cmp"
	"context"
	"errors"
	"os"
	"reflect"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"gracebridge/internal/config"
	"gracebridge/internal/fleet"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

const (
	requestTimeout = 30 * time.Second
	retryInterval  = 10 * time.Second
)

// Reports are those of the node's drains.
type Reports interface {
	// IDs are newest first.
	IDs() ([]string, error)
	Load(id string) (*report.Report, error)
	LastToStopPods() (*report.Report, error)
}

// Watcher keeps the cache up to date, and tells the cluster what the node can give.
type Watcher struct {
	Config config.Config
	Paths  config.Paths
	Log    logrus.FieldLogger
	// Standing returns the latest, and does not block.
	Standing func() Standing
	// Drained reports whether a drain has begun that kubelet has not come back from.
	Drained func(context.Context) bool
	// Draining reports whether a drain is running. The daemon then keeps no watch open: the API
	// server may be a pod of this node, and it waits for its watches to close before it exits.
	Draining func() bool
	Reports  Reports
	// CordonLeft is told whether the Node has a drain's cordon with no drain running.
	CordonLeft func(bool)
	// Ending returns the drain that a notice has planned, or the zero value.
	Ending func() plan.Ending
	// News rings when Standing or Ending has changed.
	News wait.Bell
	// PodsChanged is called when the facts on disk may have changed.
	PodsChanged func()

	planner plan.Planner
	cache   cache
	// advertised is what was last written to the Node.
	advertised   advertisement
	advertisedAt time.Time
	// peersHidden is set if the node might not list Nodes at listingChecked.
	peersHidden    bool
	listingChecked time.Time
	// result is that of the last drain, or empty.
	result string
	said   string
}

// Run works until ctx is done, through any absence of the API server.
func (w *Watcher) Run(ctx context.Context) {
	var err error
	if w.planner, err = plan.NewPlanner(w.Config); err != nil {
		w.Log.WithError(err).Error("Cannot watch the cluster")
		return
	}
	if w.cache, err = loadCache(w.Paths); err != nil {
		w.Log.WithError(err).Warn("The stored details of the pods are unreadable, and will be fetched again")
	}
	for ctx.Err() == nil {
		if w.Draining() {
			w.CordonLeft(false)
		} else {
			w.complain(ctx, w.watch(ctx))
		}
		wait.For(ctx, retryInterval)
	}
}

// complain logs an error unless it is the same as the last.
func (w *Watcher) complain(ctx context.Context, err error) {
	if err == nil || ctx.Err() != nil || err.Error() == w.said {
		return
	}
	w.said = err.Error()
	if errors.Is(err, ErrNoKubeconfig) {
		w.Log.WithError(err).Info("Working without the cluster")
	} else {
		w.Log.WithError(err).Warn("Trouble with the API server. Until it answers, a drain uses the pods' details that are stored on disk")
	}
}

// watch returns when the kubeconfig changes, the API server fails, or a drain changes the Node or a pod.
func (w *Watcher) watch(ctx context.Context) error {
	client, err := w.connect(ctx)
	if err != nil {
		return err
	}
	modified := func() time.Time {
		if info, err := os.Stat(client.kubeconfig); err == nil {
			return info.ModTime()
		}
		return time.Time{}
	}
	loaded := modified()

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	changed := wait.NewBell()
	pods, err := watchObjects(ctx, client, &corev1.Pod{}, "pods", "spec.nodeName", changed, cancel)
	if err != nil {
		return err
	}
	nodes, err := watchObjects(ctx, client, &corev1.Node{}, "nodes", "metadata.name", changed, cancel)
	if err != nil {
		return err
	}
	w.Log.WithField("node", client.node).Info("Watching the node's pods")
	// Every drain ends the watch, so this stays the last result for as long as the watch lasts.
	if last, err := w.Reports.Load(""); err == nil {
		w.result = fleet.ResultFor(last).Encode()
	}

	for ticker := time.Tick(retryInterval); modified().Equal(loaded) && !w.Draining(); {
		// The list is empty until kubelet has registered the node.
		node := append(nodes(), &corev1.Node{})[0]
		err := w.sync(ctx, client, node, pods())
		w.complain(ctx, err)
		for due := false; !due; {
			select {
			case <-changed:
				due = true
				// Let a burst share one write.
				time.Sleep(200 * time.Millisecond)
			case <-w.News:
				due = true
			case <-ticker:
				due = err != nil || announced(node) || w.advertisingIsDue(w.Standing()) || !modified().Equal(loaded)
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
	return nil
}

func (w *Watcher) connect(ctx context.Context) (*Client, error) {
	client, err := LogIn(ctx, w.Config, w.Paths)
	if err != nil || w.Config.NodeName != "" {
		return client, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// An API server before 1.28 cannot say.
	name, err := client.whoAmI(ctx)
	client.node = cmp.Or(name, client.node)
	if apierrors.IsForbidden(err) {
		err = nil
	}
	return client, ignoreGone(err)
}

func (w *Watcher) sync(ctx context.Context, client *Client, node *corev1.Node, pods []*corev1.Pod) error {
	// The facts first, as a drain may need them before the API server answers.
	saveErr := w.remember(client, pods)
	standing := w.Standing()

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return errors.Join(
		w.uncordon(ctx, client, node), w.advertise(ctx, client, node, standing), client.lookUp(ctx, node, pods), w.checkListing(ctx, client),
		w.warnOfEnding(ctx, client, pods), w.warnOfTooMuch(ctx, client, pods, standing), w.resendEvents(ctx, client),
		cmp.Or(w.remember(client, pods), saveErr),
	)
}

// checkListing is for the plans that are made from the cache. A drain asks for itself.
func (w *Watcher) checkListing(ctx context.Context, client *Client) error {
	if time.Since(w.listingChecked) < time.Minute {
		return nil
	}
	may, err := client.MayListNodes(ctx)
	if err == nil {
		w.peersHidden, w.listingChecked = !may, time.Now()
	}
	return err
}

func (w *Watcher) remember(client *Client, pods []*corev1.Pod) error {
	current := make(map[string]cachedPod, len(pods))
	for _, pod := range pods {
		uid := runtimeUID(pod)
		facts := client.factsOf(pod, pods)
		if w.peersHidden {
			facts.Peer = plan.PeersHidden
		}
		current[uid] = cachedPod{Facts: facts, Volumes: client.volumes[uid], Warned: w.cache.Pods[uid].Warned}
	}
	if !reflect.DeepEqual(current, w.cache.Pods) {
		defer w.PodsChanged()
	}
	w.cache.Node, w.cache.Pods = client.node, current
	return w.cache.save(w.Paths)
}

// uncordon lifts a drain's cordon once the node is back. The patch fails if the Node has
// changed since it was read, so it cannot undo the cordon of a drain that began meanwhile.
func (w *Watcher) uncordon(ctx context.Context, client *Client, node *corev1.Node) error {
	if w.CordonLeft(announced(node) && !w.Draining()); !announced(node) || w.Drained(ctx) {
		return nil
	}
	err := client.patch(ctx, client.thisNode, uncordonPatch(node)).Error()
	if err == nil {
		w.Log.Info("The node is back in service, so the drain's cordon and load balancer label are removed")
	}
	if apierrors.IsConflict(err) {
		return nil
	}
	return err
}
