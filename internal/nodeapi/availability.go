package nodeapi

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/report"
	"gracebridge/internal/term"
)

const (
	// AvailabilityAnnotation holds an Availability.
	AvailabilityAnnotation = "gracebridge.io/service"
	// DrainAnnotation is on the Node from the start of a drain until its cordon is lifted.
	DrainAnnotation = "gracebridge.io/drain"
	// RolloutAnnotation is the plugin's mark on a node that a rollout has yet to finish with.
	RolloutAnnotation = "gracebridge.io/rollout"
	// RebootsAnnotation is the plugin's record of the latest rollouts that have finished with the node.
	RebootsAnnotation = "gracebridge.io/reboots"
	// TurnAnnotation is the plugin's account of the node's part in its latest rollout.
	TurnAnnotation = "gracebridge.io/turn"
)

// State says whether a node is in service.
type State string

// The states. The daemon publishes the first three, and a reader works out the others.
const (
	InService State = "inService"
	Drained   State = "drained"
	Returning State = "returning"
	Draining  State = "draining"
	Off       State = "off"
	NotReady  State = "notReady"
)

// Availability is what the daemon says of the node's way out of service and back.
type Availability struct {
	FormatVersion int  `json:"formatVersion"`
	RemoteControl bool `json:"remoteControl"`
	// HoldPoints are those at which the node can wait.
	HoldPoints []HoldPoint `json:"holdPoints,omitempty"`
	BootID     string      `json:"bootID"`
	State      State       `json:"state"`
	Return     Return      `json:"return,omitzero"`
	// Answer is to the latest request.
	Answer Answer `json:"answer,omitzero"`
	Held   Held   `json:"held,omitzero"`
}

// Return is how the node came back from its latest boot or drain.
type Return struct {
	// Took is from the boot or the resume until the node was ready and its cordon lifted. It is zero until then.
	Took term.Seconds `json:"tookSeconds,omitempty"`
	// Missing names the first few of the pods that were ready before and are not ready again. MissingCount counts them all.
	Missing      []string `json:"missing,omitempty"`
	MissingCount int      `json:"missingCount,omitempty"`
	// Crashing counts those of them that have run since the return, and then crashed.
	Crashing  int   `json:"crashing,omitempty"`
	LastCrash Crash `json:"lastCrash,omitzero"`
}

// Crash is the exit of a container that should have kept running.
type Crash struct {
	// Pod is NAMESPACE/NAME, and At is by the node's clock.
	Pod string    `json:"pod"`
	At  time.Time `json:"at"`
}

// DescribeMissing returns "" if no pod is missing.
func (r Return) DescribeMissing() string {
	named := r.Missing[:min(len(r.Missing), 3)]
	text := fmt.Sprintf("%.200s", strings.Join(named, ", "))
	if more := r.MissingCount - len(named); more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	if r.Crashing > 0 {
		text += fmt.Sprintf(" (%.200s has crashed)", r.LastCrash.Pod)
	}
	return text
}

// Status is how far a request has got.
type Status string

// The statuses. A request that was refused has done nothing.
const (
	Refused  Status = "refused"
	Accepted Status = "accepted"
	Done     Status = "done"
	Failed   Status = "failed"
)

// Answer is the daemon's to a request.
type Answer struct {
	// ID is the request's, if that could be read.
	ID     string `json:"id,omitempty"`
	Status Status `json:"status"`
	Why    string `json:"why,omitempty"`
}

// Encode returns the value of AvailabilityAnnotation.
func (s Availability) Encode() string { return encode(s) }

// AvailabilityOf reads a Node's AvailabilityAnnotation.
func AvailabilityOf(node *corev1.Node) (Availability, error) {
	return decode[Availability](node, AvailabilityAnnotation)
}

// HasDrainCordon reports whether a drain has cordoned the Node, and that has not been lifted.
func HasDrainCordon(node *corev1.Node) bool {
	_, found := node.Annotations[DrainAnnotation]
	return found
}

// stateOf adds to the daemon's word what the daemon cannot say, as it is not there: that a drain, which
// needs no daemon, is under way or has ended, and that the node is booting or silent.
// It takes the zero value for an Availability or a report that the Node lacks.
func stateOf(node *corev1.Node, service Availability, last report.Report) State {
	ready, _ := conditionOf(node, corev1.NodeReady)
	cordoned := HasDrainCordon(node)
	// Kubelet and the daemon each report a new boot, and either may be first.
	booting := service.BootID != "" && service.BootID != node.Status.NodeInfo.BootID
	switch {
	case last.Outcome == report.Running:
		return Draining
	case booting || service.State == Returning:
		return Returning
	case cordoned && last.Shutdown == "":
		return Drained
	case cordoned || ready.Status == corev1.ConditionUnknown:
		return Off
	case ready.Status != corev1.ConditionTrue:
		return NotReady
	default:
		return InService
	}
}

// Available reports whether the node is in service, with all the pods that it had before it last went down.
func (n Node) Available() bool { return n.State == InService && n.Return.MissingCount == 0 }

// DescribeState returns the node's state in a few words.
func (n Node) DescribeState() string {
	text := string(n.State)
	switch {
	case n.State == NotReady:
		return "not ready"
	case n.State == InService && n.Return.Took == 0:
		text = "in service"
	case n.State == InService:
		text = "back in " + n.Return.Took.String()
	case n.State != Returning:
		return text
	}
	if n.Return.MissingCount > 0 {
		text += ", missing " + n.Return.DescribeMissing()
	}
	return text
}
