package rollout

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"gracebridge/internal/plugin/cluster"
	"gracebridge/internal/plugin/workload"
)

// view is the cluster as a rollout's watches have it. Nothing in it is ever changed in place.
type view struct {
	nodes   *cluster.Table[*member]
	pods    *cluster.Table[*pod]
	specs   map[string]*cluster.Table[workload.Spec]
	budgets *cluster.Table[*budget]
	slices  *cluster.Table[endpointSlice]
	// shareable has the claims that several nodes can have at once.
	shareable *cluster.Table[struct{}]

	mirrors []cluster.Mirror
	now     func() time.Time
}

func newView(now func() time.Time) *view {
	return &view{
		nodes: cluster.NewTable[*member](nil),
		pods:  cluster.NewTable(func(p *pod) []string { return []string{p.Node, string(p.workload)} }),
		specs: map[string]*cluster.Table[workload.Spec]{
			workload.Deployment:  cluster.NewTable[workload.Spec](nil),
			workload.StatefulSet: cluster.NewTable[workload.Spec](nil),
		},
		budgets:   cluster.NewTable(func(b *budget) []string { return []string{b.group} }),
		slices:    cluster.NewTable(endpointSlice.groups),
		shareable: cluster.NewTable[struct{}](nil),
		now:       now,
	}
}

// readView lists the cluster. With nodesOnly it leaves the other tables empty.
func readView(ctx context.Context, c cluster.Client, nodesOnly bool) (*view, error) {
	const all = metav1.NamespaceAll
	v := newView(c.Now)
	v.mirrors = []cluster.Mirror{
		cluster.NewMirror(c, c.Core.Nodes(), v.nodes, always(func(node *corev1.Node) *member { return memberOf(node, c.Now()) })),
		cluster.NewMirror(c, c.Core.Pods(all), v.pods, podOf),
		cluster.NewMirror(c, c.Apps.Deployments(all), v.specs[workload.Deployment], always(workload.SpecOfDeployment)),
		cluster.NewMirror(c, c.Apps.StatefulSets(all), v.specs[workload.StatefulSet], always(workload.SpecOfStatefulSet)),
		cluster.NewMirror(c, c.Policy.PodDisruptionBudgets(all), v.budgets, budgetOf),
		cluster.NewMirror(c, c.Discovery.EndpointSlices(all), v.slices, always(endpointSliceOf)),
		cluster.NewMirror(c, c.Core.PersistentVolumeClaims(all), v.shareable, isShareable),
	}
	if nodesOnly {
		v.mirrors = v.mirrors[:1]
	}
	return v, v.eachMirror(func(m cluster.Mirror) error { return m.List(ctx) })
}

func always[Item, Row any](rowOf func(Item) Row) func(Item) (Row, bool) {
	return func(item Item) (Row, bool) { return rowOf(item), true }
}

// watch keeps the view up to date until ctx is done.
func (v *view) watch(ctx context.Context) error {
	return v.eachMirror(func(m cluster.Mirror) error { return m.Watch(ctx) })
}

func (v *view) eachMirror(do func(cluster.Mirror) error) error {
	var work errgroup.Group
	for _, m := range v.mirrors {
		work.Go(func() error { return do(m) })
	}
	return work.Wait()
}

// err says why the view does not follow the cluster, if it does not.
func (v *view) err() (err error) {
	for _, m := range v.mirrors {
		err = cmp.Or(err, m.Err())
	}
	return err
}

// fresh must hold before anything is done that cannot be undone.
func (v *view) fresh() bool {
	return !slices.ContainsFunc(v.mirrors, func(m cluster.Mirror) bool { return !m.Fresh() })
}

// stateOf returns a workload as it is now. One of a kind that does not say how many pods it wants is taken
// to want those that it has, or atLeast if that is more.
func (v *view) stateOf(id workload.ID, atLeast int) workload.State {
	s := workload.State{ID: id, Now: v.now()}
	has := 0
	for _, p := range v.pods.In(string(id)) {
		s.Pods = append(s.Pods, p.Pod)
		if !p.Deleted && !p.Released {
			has++
		}
	}
	s.Spec = workload.OneAtATime(max(has, atLeast))
	if kind, key := id.Split(); v.specs[kind] != nil {
		// One that has been deleted wants none.
		spec, _ := v.specs[kind].Get(key)
		s.Spec = spec
	}
	return s
}

// budgetOver returns nil if no budget covers the pod.
func (v *view) budgetOver(p *corev1.Pod) *budget {
	groups := []string{budgetGroup(p.Namespace, "", "")}
	for _, key := range slices.Sorted(maps.Keys(p.Labels)) {
		groups = append(groups, budgetGroup(p.Namespace, key, p.Labels[key]))
	}
	for _, group := range groups {
		for _, b := range v.budgets.In(group) {
			if b.selector.Matches(labels.Set(p.Labels)) {
				return b
			}
		}
	}
	return nil
}

// exclusiveClaims returns those of the pod's claims that one node at a time can have, as NAMESPACE/NAME.
func (v *view) exclusiveClaims(p *corev1.Pod) (claims []string) {
	for _, volume := range p.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			if _, shareable := v.shareable.Get(p.Namespace + "/" + claim.ClaimName); !shareable {
				claims = append(claims, p.Namespace+"/"+claim.ClaimName)
			}
		}
	}
	return claims
}
