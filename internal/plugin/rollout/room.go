package rollout

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// free is what a node has left, in thousandths of each resource's unit.
type free map[corev1.ResourceName]int64

func (f free) take(requests []amount) {
	for _, a := range requests {
		f[a.resource] -= a.milli
	}
}

func (f free) suffices(requests []amount) bool {
	return !slices.ContainsFunc(requests, func(a amount) bool { return a.milli > 0 && a.milli > f[a.resource] })
}

// room works out what each node has left, the first time that it is asked.
type room struct {
	view   *view
	byNode map[string]free
}

func newRoom(v *view) *room { return &room{view: v, byNode: map[string]free{}} }

func (r *room) on(node *corev1.Node) free {
	if r.byNode[node.Name] == nil {
		left := free{}
		for name, quantity := range node.Status.Allocatable {
			left[name] = quantity.MilliValue()
		}
		for _, p := range r.view.pods.In(node.Name) {
			left.take(p.requests)
		}
		r.byNode[node.Name] = left
	}
	return r.byNode[node.Name]
}

// trial returns a function that puts a pod on the first node that has room for it, and reports whether there was one.
// The pods of one trial take room from each other, and not from those of another.
func (r *room) trial() func(requests []amount, nodes []*corev1.Node, fits func(*corev1.Node) bool) bool {
	changed := map[string]free{}
	return func(requests []amount, nodes []*corev1.Node, fits func(*corev1.Node) bool) bool {
		for _, node := range nodes {
			left := changed[node.Name]
			if left == nil {
				left = r.on(node)
			}
			if left.suffices(requests) && fits(node) {
				changed[node.Name] = maps.Clone(left)
				changed[node.Name].take(requests)
				return true
			}
		}
		return false
	}
}
