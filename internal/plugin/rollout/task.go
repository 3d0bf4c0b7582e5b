// Package rollout takes nodes through a reboot, a power-off or a drain, a few at a time. It checks,
// writes a request on each Node, and watches. The daemons do the work, so a rollout can die at any moment.
package rollout

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/term"
)

// Task is what the operator has asked for.
type Task struct {
	Action nodeapi.Action
	// Its Timeout also limits the wait for a node's turn, and for its return. With Immediate, the task is for the whole cluster at once.
	nodeapi.Options
	// Names chooses the nodes, or else Selector does. Those in Skip are left out.
	Names, Skip    []string
	Selector       labels.Selector
	MaxUnavailable int
	AllowKilled    bool
	// Restart forgets an unfinished rollout of the same nodes.
	Restart bool
}

// key is the same for a command that chooses its nodes in the same way, whatever its other flags.
func (t Task) key() string {
	choice := fmt.Sprint(t.Action, slices.Compact(slices.Sorted(slices.Values(t.Names))), t.Selector)
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(choice)))
}

// choose returns the task's nodes in their order. Those that are out of service already go first, and the control plane last.
func (t Task) choose(all []*corev1.Node, now time.Time) ([]*corev1.Node, error) {
	for _, name := range slices.Concat(t.Names, t.Skip) {
		if !slices.ContainsFunc(all, func(node *corev1.Node) bool { return node.Name == name }) {
			return nil, fmt.Errorf("the node %s was not found", name)
		}
	}
	var groups [4][]*corev1.Node
	for _, node := range slices.SortedFunc(slices.Values(all), func(a, b *corev1.Node) int { return strings.Compare(a.Name, b.Name) }) {
		chosen := slices.Contains(t.Names, node.Name) || len(t.Names) == 0 && t.Selector.Matches(labels.Set(node.Labels))
		if !chosen || slices.Contains(t.Skip, node.Name) {
			continue
		}
		group := 0
		if inControlPlane(node) {
			group = 2
		}
		if nodeapi.Read(node, now).Available() {
			group++
		}
		groups[group] = append(groups[group], node)
	}
	if nodes := slices.Concat(groups[:]...); len(nodes) > 0 {
		return nodes, nil
	}
	return nil, errors.New("no node was chosen")
}

// controlPlaneLabels are those of kubeadm and k3s, older clusters, RKE and MicroK8s.
var controlPlaneLabels = []string{
	"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master", "node-role.kubernetes.io/etcd",
	"node-role.kubernetes.io/controlplane", "node.kubernetes.io/microk8s-controlplane",
}

func inControlPlane(node *corev1.Node) bool {
	return slices.ContainsFunc(controlPlaneLabels, labels.Set(node.Labels).Has)
}

func newID() string { return strings.ToLower(rand.Text()[:12]) }

func newRequest(action nodeapi.Action, options nodeapi.Options, node *corev1.Node, now time.Time) nodeapi.Request {
	return nodeapi.Request{
		FormatVersion: nodeapi.FormatVersion, ID: newID(), Action: action, BootID: bootOf(node),
		Expires: now.Add(nodeapi.RequestLifetime).UTC().Truncate(time.Second), Options: options,
	}
}

// bootOf returns the boot that the node's daemon last reported.
func bootOf(node *corev1.Node) string {
	service, _ := nodeapi.AvailabilityOf(node)
	return service.BootID
}

// Step is how far a node has got.
type Step string

// The steps. A node's last is one of those from Back on.
const (
	Waiting   Step = "waiting"
	Requested Step = "requested"
	Asking    Step = "asking"
	Stopping  Step = "stopping"
	GoingDown Step = "goingDown"
	Returning Step = "returning"

	Back    Step = "back"
	Drained Step = "drained"
	Off     Step = "off"
	// PoweringOff is the last that can be seen of a control plane.
	PoweringOff Step = "poweringOff"
	Gone        Step = "gone"
	Failed      Step = "failed"
)

// Last reports whether nothing follows the step.
func (s Step) Last() bool {
	return slices.Contains([]Step{Back, Drained, Off, PoweringOff, Gone, Failed}, s)
}

// Progress is one node's.
type Progress struct {
	Node string `json:"name"`
	Step Step   `json:"step"`
	// Detail says what the node is waiting for, or why it has failed.
	Detail string `json:"detail,omitempty"`
	// Took is from the request to the last step, and Killed counts the containers that its drain killed.
	Took   term.Seconds `json:"tookSeconds,omitempty"`
	Killed int          `json:"killed,omitempty"`
	// Findings are those of the checks before the rollout.
	Findings []Finding `json:"findings,omitempty"`
}
