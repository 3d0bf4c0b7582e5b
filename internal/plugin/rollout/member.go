package rollout

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"gracebridge/internal/nodeapi"
)

// member is a Node, with what it has published. It is read once for each change of the Node.
type member struct {
	*corev1.Node
	seen           nodeapi.Node
	availability   nodeapi.Availability
	inControlPlane bool
	// request is the zero value if the Node has none that can be read.
	request nodeapi.Request
	// mark is nil unless a rollout has yet to finish with the node.
	mark *mark
}

// controlPlaneLabels are those of kubeadm and k3s, older clusters, RKE and MicroK8s.
var controlPlaneLabels = []string{
	"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master", "node-role.kubernetes.io/etcd",
	"node-role.kubernetes.io/controlplane", "node.kubernetes.io/microk8s-controlplane",
}

func memberOf(node *corev1.Node, now time.Time) *member {
	kept := *node
	kept.ManagedFields, kept.Status.Images = nil, nil
	m := &member{Node: &kept, seen: nodeapi.Read(node, now), mark: markOf(node)}
	m.inControlPlane = slices.ContainsFunc(controlPlaneLabels, labels.Set(node.Labels).Has)
	m.availability, _ = nodeapi.AvailabilityOf(node)
	if request, err := nodeapi.ParseRequest(node.Annotations[nodeapi.RequestAnnotation]); err == nil {
		m.request = request
	}
	return m
}

func (m *member) zone() string { return m.Labels[corev1.LabelTopologyZone] }

// hasLeft reports whether the node's daemon has reported another boot than that.
func (m *member) hasLeft(bootID string) bool {
	return m.availability.BootID != bootID && m.availability.BootID != ""
}

// obeys reports whether the node is carrying out its request, or may yet.
func (m *member) obeys(now time.Time) bool {
	switch answer := m.availability.Answer; {
	case m.request.ID == "" || m.request.BootID != m.availability.BootID:
		return false
	case answer.ID == m.request.ID:
		return answer.Status == nodeapi.Accepted
	default:
		return now.Before(m.request.Expires)
	}
}

// isHeldAt reports whether the node is to wait at that point of its request, even if it has yet to get there.
func (m *member) isHeldAt(point nodeapi.HoldPoint, now time.Time) bool {
	// A hold can outlast the boot that its request was for.
	accepted := m.availability.Answer == nodeapi.Answer{ID: m.request.ID, Status: nodeapi.Accepted}
	return m.request.HoldsAt(point) && (accepted || m.obeys(now))
}

// mayBePutBack reports whether the node is held before it goes down, with no command of the operator's begun.
func (m *member) mayBePutBack(now time.Time) bool {
	held := m.request.HoldsItsDrain() || m.request.HoldsAt(nodeapi.BeforeReboot)
	return held && m.obeys(now) && !m.request.Pinned
}

// isOff wants proof: see hasPoweredOff.
func (m *member) isOff(now time.Time) bool {
	return !m.seen.Ready && hasPoweredOff(m.Node, m.obeys(now) && m.request.Action == nodeapi.PowerOff)
}

// isLeaving reports whether any rollout has asked the node to go down, and it is not back.
func (m *member) isLeaving(now time.Time) bool {
	asked := m.obeys(now) && (m.request.Action == nodeapi.Reboot || m.request.Action == nodeapi.PowerOff)
	returning := m.mark != nil && m.hasLeft(m.mark.BootID) && !m.seen.Available()
	return asked && !m.isOff(now) || returning
}

// losesItsPods reports whether nothing keeps the node's pods running any more, even if they are still ready.
func (m *member) losesItsPods(now time.Time) bool {
	if m.obeys(now) && m.request.Action != nodeapi.Resume {
		return !m.request.HoldsAt(nodeapi.AfterCordon)
	}
	return !m.seen.Ready || m.seen.State == nodeapi.Draining
}

// hasForeignCordon reports whether someone else has cordoned the Node. That cordon outlasts a reboot.
func (m *member) hasForeignCordon() bool {
	return m.Spec.Unschedulable && !nodeapi.HasDrainCordon(m.Node)
}

func (m *member) describe() string {
	if m.seen.Available() {
		return m.Name
	}
	return fmt.Sprintf("%s (%s)", m.Name, m.seen.DescribeState())
}
