package kube

import (
	"cmp"
	"context"
	"errors"
	"math"
	"os"
	"reflect"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	backoff "k8s.io/apimachinery/pkg/util/wait"

	"gracebridge/internal/config"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

const (
	requestTimeout = 30 * time.Second
	// glanceInterval is how soon the daemon notices what no watch tells it, such as the end of a drain.
	glanceInterval = time.Second
)

// retries spreads out the attempts of many nodes whose API server has failed. Each pause is 1 to 2 times its step.
var retries = backoff.Backoff{Duration: time.Second, Factor: 2, Cap: 20 * time.Second, Jitter: 1, Steps: math.MaxInt}

// Reports are those of the node's drains.
type Reports interface {
	// IDs are newest first.
	IDs() ([]string, error)
	LastWritten() time.Time
	Load(id string) (*report.Report, error)
	LastToStopPods() (*report.Report, error)
}

// Watcher keeps the cache up to date, and tells the cluster what the node can give.
type Watcher struct {
	Config config.Config
	Paths  config.Paths
	Log    logrus.FieldLogger
	// Assessment returns the latest, and does not block.
	Assessment func() Assessment
	// Drained reports whether a drain has begun that kubelet has not come back from.
	Drained func(context.Context) bool
	// Draining reports whether a drain is running. The daemon then keeps no watch open: the API
	// server may be a pod of this node, and it waits for its watches to close before it exits.
	Draining  func() bool
	Reports   Reports
	Lifecycle Lifecycle
	// Ending returns the drain that a notice has planned, or the zero value.
	Ending func() plan.Ending
	// Updated rings when Assessment, Ending or the Lifecycle has something new.
	Updated wait.Bell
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
	result        string
	resultWritten time.Time
	said          string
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
	for pauses := retries; ctx.Err() == nil; wait.For(ctx, pauses.Step()) {
		began := time.Now()
		err := w.sitOutDrain(ctx)
		if err == nil {
			err = w.watch(ctx)
		}
		w.complain(ctx, err)
		if err == nil || time.Since(began) > 2*requestTimeout {
			pauses = retries
		}
	}
}

// sitOutDrain returns once no drain is running. Meanwhile it reads the Node without a watch, if the Lifecycle wants it.
func (w *Watcher) sitOutDrain(ctx context.Context) (err error) {
	connect := sync.OnceValues(func() (*Client, error) { return w.connect(ctx) })
	read := func(ctx context.Context) (*Client, *corev1.Node, error) {
		client, err := connect()
		if err != nil {
			return nil, nil, err
		}
		node, err := client.getNode(ctx)
		return client, node, err
	}
	for w.Draining() && err == nil && wait.For(ctx, glanceInterval) {
		err = w.Lifecycle.SyncDuringDrain(ctx, read)
	}
	return err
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
	w.result = ""

	for pauses := retries; modified().Equal(loaded) && !w.Draining(); {
		// The list is empty until kubelet has registered the node.
		node := append(nodes(), &corev1.Node{})[0]
		var retry <-chan time.Time
		if err := w.sync(ctx, client, node, pods()); err != nil {
			w.complain(ctx, err)
			retry = time.After(pauses.Step())
		} else {
			pauses = retries
		}
		for due := false; !due; {
			interval := 10 * glanceInterval
			outOfService := nodeapi.HasDrainCordon(node) || w.Lifecycle.Busy()
			if outOfService {
				interval = 2 * glanceInterval
			}
			select {
			case <-changed:
				due = true
				// Let a burst share one write.
				time.Sleep(200 * time.Millisecond)
			case <-w.Updated:
				due = true
			case <-retry:
				due = true
			case <-time.After(interval):
				_, relabel := w.rebootLabel(node)
				hasNews := outOfService || relabel || w.advertisingIsDue(w.Assessment())
				due = retry == nil && hasNews || !modified().Equal(loaded)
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
	assessment := w.Assessment()
	var lifecycleErr error
	if node.Name != "" {
		lifecycleErr = w.Lifecycle.Sync(ctx, client, node, pods, w.lastResult)
	}

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return errors.Join(
		lifecycleErr,
		w.advertise(ctx, client, node, assessment),
		w.mirrorRebootRequired(ctx, client, node),
		client.lookUp(ctx, node, pods),
		w.checkListing(ctx, client),
		w.warnOfEnding(ctx, client, pods),
		w.warnOfTooMuch(ctx, client, pods, assessment),
		w.publishFaults(ctx, client, pods, assessment),
		w.resendEvents(ctx, client),
		cmp.Or(w.remember(client, pods), saveErr),
	)
}

// lastResult reads the last drain's report again if it has been written since the last call.
func (w *Watcher) lastResult() string {
	if written := w.Reports.LastWritten(); !written.Equal(w.resultWritten) || w.result == "" {
		if last, err := w.Reports.Load(""); err == nil {
			w.result, w.resultWritten = nodeapi.ResultFor(last).Encode(), written
		}
	}
	return w.result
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
		facts := client.factsOf(pod)
		if w.peersHidden {
			facts.Peer, facts.OtherNode = plan.PeersHidden, plan.PeersHidden
		}
		known := w.cache.Pods[uid]
		known.Facts, known.Volumes = facts, client.volumes[uid]
		current[uid] = known
	}
	if !reflect.DeepEqual(current, w.cache.Pods) {
		defer w.PodsChanged()
	}
	w.cache.Node, w.cache.Pods = client.node, current
	return w.cache.save(w.Paths)
}
