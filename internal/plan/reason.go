package plan

import "strings"

// Cause is a rule that keeps a pod from simply being evicted.
type Cause string

// The causes.
const (
	Static            Cause = "static"
	Deleted           Cause = "deleted"
	NeverRestarts     Cause = "neverRestarts"
	RestartsOnFailure Cause = "restartsOnFailure"
	DaemonSet         Cause = "daemonSet"
	UnknownPod        Cause = "unknownPod"
	NoController      Cause = "noController"
	OnlyAPIServer     Cause = "onlyAPIServer"
	LabelledToStay    Cause = "labelledToStay"
	UnknownKind       Cause = "unknownKind"
	Pinned            Cause = "pinned"
	NoHandOver        Cause = "noHandOver"
	HostPathData      Cause = "hostPath"
	EmptyDirData      Cause = "emptyDir"
	Sibling           Cause = "sibling"
	NowhereToGo       Cause = "noPeer"
	MayNotListNodes   Cause = "peersHidden"
)

// GrantListing is the command that lets every node list Nodes.
const GrantListing = "gracebridge rbac | kubectl apply -f -"

const (
	labelRemedy = "give the pod the label " + RouteLabel + "=move."
	dataRemedy  = "If a volume's data may be lost, name the volume in the pod's annotation " +
		DisposableVolumesAnnotation + ", or " + labelRemedy
)

// wording has what people are told of each cause. A %s stands for the reason's subject.
var wording = map[Cause]struct{ why, remedy string }{
	Static:            {why: "static pod"},
	Deleted:           {why: "already deleted"},
	NeverRestarts:     {why: "restartPolicy Never"},
	RestartsOnFailure: {why: "restartPolicy OnFailure"},
	DaemonSet:         {why: "DaemonSet"},
	UnknownPod:        {why: "its controller is not known"},
	NoController:      {why: "no controller"},
	OnlyAPIServer:     {why: "the only API server is on this node"},
	NoHandOver:        {why: "%s"},
	LabelledToStay:    {"its label says so", "To let a pod move, take its label " + RouteLabel + "=stay off."},
	Pinned:            {"%s", "If a replacement could run on another node after all, " + labelRemedy},
	HostPathData:      {"it can write to its hostPath volume %s", dataRemedy},
	EmptyDirData:      {"an eviction would delete the data in its volume %s", dataRemedy},
	MayNotListNodes:   {"the node may not list Nodes", "To let the node look for another Node, run '" + GrantListing + "'."},
	UnknownKind: {
		"%s is not in handOverKinds",
		"If its controller replaces a pod that is evicted, add the kind to handOverKinds, or " + labelRemedy,
	},
	Sibling: {
		"another pod of its StatefulSet is on this node",
		"Spread a StatefulSet over several nodes. If its pods can start one at a time, " + labelRemedy,
	},
	NowhereToGo: {
		"no other Node could take it",
		"A pod moves only if another Node is ready, is not cordoned, and fits its selector, affinity and tolerations.",
	},
}

// Remedy returns a sentence on how to let the pod move, if there is a way.
func (c Cause) Remedy() string { return wording[c].remedy }

// IsLocalData reports whether it is a pod's data that keeps it on its node.
func (c Cause) IsLocalData() bool { return c == HostPathData || c == EmptyDirData }

// IsOtherNodes reports whether it is the rest of the cluster that keeps a pod on its node.
func (c Cause) IsOtherNodes() bool { return c == NowhereToGo || c == MayNotListNodes }

// Reason says why a pod takes its route. It is zero for a pod that simply moves.
type Reason struct {
	Cause Cause
	// Subject is what the cause found, such as the name of a volume.
	Subject string
}

func (r Reason) String() string { return strings.Replace(wording[r.Cause].why, "%s", r.Subject, 1) }
