package rollout

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/nodeapi"
)

// candidate is a node, with all that decides whether its turn has come.
type candidate struct {
	node *corev1.Node
	seen nodeapi.Node
	// chosen is set if the task has the node, and following while the rollout watches it go down and come back.
	chosen, following bool
	// leaving is set if any rollout has asked the node to go down, and it is not back.
	leaving bool
}

func candidateOf(node *corev1.Node, chosen, following bool, now time.Time) candidate {
	c := candidate{node: node, seen: nodeapi.Read(node, now), chosen: chosen, following: following}
	request, live := liveRequest(node, now)
	marks := marksOf(node)
	asked := live && request.Action != nodeapi.Resume && !hasPoweredOff(node, request.Action == nodeapi.PowerOff)
	returning := len(marks) > 0 && !marks[0].Back && marks[0].BootID != bootOf(node) && !c.seen.Available()
	c.leaving = following || asked || returning
	return c
}

func (c candidate) describe() string {
	if c.seen.Available() {
		return c.node.Name
	}
	return fmt.Sprintf("%s (%s)", c.node.Name, c.seen.DescribeState())
}

// waitsFor says which other nodes the next one must wait for, or returns "".
func (t Task) waitsFor(next candidate, all []candidate) string {
	if t.Immediate && !inControlPlane(next.node) {
		return ""
	}
	var down, controlPlane, workers []string
	following := 0
	for _, other := range all {
		if other.following {
			following++
		}
		unavailable := other.leaving || !other.seen.Available()
		if other.node.Name == next.node.Name || !unavailable {
			continue
		}
		// Two nodes that each lack a pod would otherwise wait for each other.
		alike := !other.leaving && other.seen.State == nodeapi.InService && !next.seen.Available()
		if other.following || !alike && !slices.Contains(t.Skip, other.node.Name) && (other.leaving || other.chosen) {
			down = append(down, other.describe())
		}
		if inControlPlane(other.node) {
			controlPlane = append(controlPlane, other.describe())
		} else if other.following {
			workers = append(workers, other.node.Name)
		}
	}
	switch {
	case t.Immediate:
		return some("the workers", workers)
	case inControlPlane(next.node) && len(controlPlane) > 0:
		return some("the rest of the control plane", controlPlane)
	// A node that is out of service already adds nothing to those that are down.
	case following >= t.MaxUnavailable || len(down) >= t.MaxUnavailable && next.seen.State == nodeapi.InService:
		return some("the nodes that are unavailable", down)
	default:
		return ""
	}
}

// some returns the text followed by the first few names, or "" if there are no names.
func some(text string, names []string) string {
	const most = 3
	switch {
	case len(names) == 0:
		return ""
	case len(names) > most:
		return fmt.Sprintf("%s: %s and %d more", text, strings.Join(names[:most], ", "), len(names)-most)
	default:
		return text + ": " + strings.Join(names, ", ")
	}
}
