package rehearsal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	retrywatch "k8s.io/client-go/tools/watch"

	"gracebridge/internal/plan"
	"gracebridge/internal/plugin/cluster"
	"gracebridge/internal/plugin/workload"
	"gracebridge/internal/wait"
)

const (
	endpointsInterval = 250 * time.Millisecond
	// eventsDelay is how long after a pod's end kubelet's events about it may take to arrive.
	eventsDelay = 2 * time.Second
)

// Rehearsal is that of one pod.
type Rehearsal struct {
	cluster cluster.Client
	pod     *corev1.Pod
	// services has the number of ready pods of each Service that has this one.
	services map[string]int
}

// Prepare changes nothing. It fails if a disruption budget or a webhook would refuse the eviction.
func Prepare(ctx context.Context, c cluster.Client, pod *corev1.Pod) (*Rehearsal, error) {
	r := &Rehearsal{cluster: c, pod: pod}
	if err := r.evict(ctx, cluster.Eviction{DryRun: true}); err != nil {
		return nil, err
	}
	var err error
	r.services, err = r.readServices(ctx)
	return r, err
}

// LastReplicaOf names the Services that have no other ready pod.
func (r *Rehearsal) LastReplicaOf() (services []string) {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.services)), func(service string) bool { return r.services[service] > 1 })
}

func (r *Rehearsal) readServices(ctx context.Context) (map[string]int, error) {
	endpoints, err := r.cluster.ReadyEndpoints(ctx, r.pod.Namespace)
	services := map[string]int{}
	for service, ready := range endpoints {
		if ready[r.pod.UID] {
			services[service] = len(ready)
		}
	}
	return services, err
}

func (r *Rehearsal) evict(ctx context.Context, how cluster.Eviction) error {
	if err := r.cluster.Evict(ctx, r.pod, how); err != nil {
		return fmt.Errorf("%s was not evicted: %w", r.pod.Name, err)
	}
	return nil
}

// observation is what was seen after the eviction. Its times count from then, and are zero for what did not happen.
type observation struct {
	// before is the pod as it ran, and last as the API server last had it.
	before, last *corev1.Pod
	gone         time.Duration
	// left has each Service that the pod was behind.
	left             map[string]time.Duration
	replacement      string
	replacementReady time.Duration
	// trouble is the scheduler's or kubelet's reason why the replacement is not ready.
	trouble string
	events  []corev1.Event
}

// Run evicts the pod, and waits until it has gone and its replacement is ready. That may take its grace period, and then the timeout.
func (r *Rehearsal) Run(ctx context.Context, timeout time.Duration, evicted func()) (Result, error) {
	existing, err := r.cluster.Core.Pods(r.pod.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return Result{}, err
	}
	// The watch comes first, so that a user who may not watch evicts nothing.
	source := cache.NewListWatchFromClient(r.cluster.Core.RESTClient(), "pods", r.pod.Namespace, fields.Everything())
	trial, err := source.WatchWithContext(ctx, metav1.ListOptions{ResourceVersion: existing.ResourceVersion})
	if err != nil {
		return Result{}, err
	}
	trial.Stop()
	if _, err := r.events(ctx); err != nil {
		return Result{}, err
	}
	changes, err := retrywatch.NewRetryWatcherWithContext(ctx, existing.ResourceVersion, source)
	if err != nil {
		return Result{}, err
	}
	defer changes.Stop()

	began := time.Now()
	if err := r.evict(ctx, cluster.Eviction{}); err != nil {
		return Result{}, err
	}
	evicted()
	known := map[types.UID]bool{}
	for _, pod := range existing.Items {
		known[pod.UID] = true
	}
	seen, err := r.observe(ctx, changes, known, began, began.Add(plan.FromAPI(r.pod).Asked()).Add(timeout))
	if err == nil {
		wait.For(ctx, eventsDelay+seen.gone-time.Since(began))
		seen.events, err = r.events(ctx)
	}
	if err != nil {
		return Result{}, fmt.Errorf("%s was evicted, but its end was not seen: %w", r.pod.Name, err)
	}
	return judge(seen), nil
}

func (r *Rehearsal) observe(
	ctx context.Context, changes watch.Interface, known map[types.UID]bool, began, deadline time.Time,
) (observation, error) {
	seen := observation{before: r.pod, last: r.pod, left: map[string]time.Duration{}}
	for service := range r.services {
		seen.left[service] = 0
	}
	inAService := func() bool { return slices.Contains(slices.Collect(maps.Values(seen.left)), 0) }
	giveUp, ticker := time.After(time.Until(deadline)), time.Tick(endpointsInterval)
	for seen.gone == 0 || seen.replacementReady == 0 || inAService() {
		select {
		case change := <-changes.ResultChan():
			pod, ok := change.Object.(*corev1.Pod)
			if !ok {
				return seen, errors.Join(errors.New("the watch of the pods has ended"), ctx.Err())
			}
			seen.take(pod, change.Type == watch.Deleted, known, time.Since(began))
		case <-ticker:
			if !inAService() {
				continue
			}
			// The next look makes up for one that fails.
			still, err := r.readServices(ctx)
			for service, at := range seen.left {
				if err == nil && at == 0 && still[service] == 0 {
					seen.left[service] = time.Since(began)
				}
			}
		case <-giveUp:
			return seen, nil
		}
	}
	return seen, nil
}

// take is given each change of a pod in the namespace. Those that existed before the eviction are known.
func (o *observation) take(pod *corev1.Pod, deleted bool, known map[types.UID]bool, at time.Duration) {
	owner := metav1.GetControllerOf(pod)
	switch {
	case pod.UID == o.before.UID:
		o.last = pod
		// A finalizer may keep the object of a pod that has ended.
		if o.gone == 0 && (deleted || plan.IsFinished(pod)) {
			o.gone = at
		}
	case known[pod.UID] || owner == nil || owner.UID != metav1.GetControllerOf(o.before).UID || o.replacementReady != 0:
	default:
		state := workload.PodOf(pod)
		if o.replacement, o.trouble = pod.Name, state.Trouble; state.Ready {
			o.replacementReady = at
		}
	}
}

func (r *Rehearsal) events(ctx context.Context) ([]corev1.Event, error) {
	ofPod := metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(r.pod.UID)}
	list, err := r.cluster.Core.Events(r.pod.Namespace).List(ctx, ofPod)
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}
