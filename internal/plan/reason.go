package plan

import "strings"

// Cause is a rule that keeps a pod from simply being evicted. Its value is what people are told, with %s for the subject.
type Cause string

// The causes.
const (
	Static            Cause = "static pod"
	Deleted           Cause = "already deleted"
	NeverRestarts     Cause = "restartPolicy Never"
	RestartsOnFailure Cause = "restartPolicy OnFailure"
	DaemonSet         Cause = "DaemonSet"
	UnknownPod        Cause = "its controller is not known"
	NoController      Cause = "no controller"
	OnlyAPIServer     Cause = "the only API server is on this node"
	LabelledToStay    Cause = "its label says so"
	UnknownKind       Cause = "%s is not in handOverKinds"
	Pinned            Cause = "%s"
	HandOverIsOff     Cause = "handOver is never"
	RebootsInPlace    Cause = "a reboot moves no pods"
	HostPathData      Cause = "it can write to its hostPath volume %s"
	EmptyDirData      Cause = "an eviction would delete the data in its volume %s"
	Sibling           Cause = "another pod of its StatefulSet is on this node"
	SharedClaim       Cause = "it shares a claim with %s, and they cannot both leave"
	NowhereToGo       Cause = "no other Node could take it"
	LoneNode          Cause = "no other Node is in service"
	MayNotListNodes   Cause = "the node may not list Nodes"
)

// GrantListing is the command that lets every node list Nodes.
const GrantListing = "gracebridge rbac | kubectl apply -f -"

const (
	labelRemedy = "give the pod the label " + RouteLabel + "=move."
	dataRemedy  = "If a volume's data may be lost, name the volume in the pod's annotation " +
		DisposableVolumesAnnotation + ", or " + labelRemedy
)

var remedies = map[Cause]string{
	LabelledToStay:  "To let a pod move, take its label " + RouteLabel + "=stay off.",
	UnknownKind:     "If its controller replaces a pod that is evicted, add the kind to handOverKinds, or " + labelRemedy,
	Pinned:          "If a replacement could run on another node after all, " + labelRemedy,
	HostPathData:    dataRemedy,
	EmptyDirData:    dataRemedy,
	Sibling:         "Spread a StatefulSet over several nodes. If its pods can start one at a time, " + labelRemedy,
	SharedClaim:     "Pods that share a ReadWriteOnce claim move only if all of them can.",
	NowhereToGo:     "A pod moves only if another Node is ready, is not cordoned, and fits its selector, affinity, tolerations and volumes.",
	MayNotListNodes: "To let the node look for another Node, run '" + GrantListing + "'.",
}

// Remedy returns a sentence on how to let the pod move, if there is a way.
func (c Cause) Remedy() string { return remedies[c] }

// IsLocalData reports whether it is a pod's data that keeps it on its node.
func (c Cause) IsLocalData() bool { return c == HostPathData || c == EmptyDirData }

// IsOtherNodes reports whether it is the rest of the cluster that keeps a pod on its node.
func (c Cause) IsOtherNodes() bool { return c == NowhereToGo || c == LoneNode || c == MayNotListNodes }

// Reason says why a pod takes its route. It is zero for a pod that simply moves.
type Reason struct {
	Cause Cause
	// Subject is what the cause found, such as the name of a volume.
	Subject string
}

func (r Reason) String() string { return strings.Replace(string(r.Cause), "%s", r.Subject, 1) }
