package nodeapi

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/config"
	"gracebridge/internal/plan"
	"gracebridge/internal/term"
)

// Summary sums up what a shutdown of the node would do now. It names next to
// no pods, so a rollout that replaces them leaves it as it is.
type Summary struct {
	FormatVersion int `json:"formatVersion"`
	// Version is gracebridge's own.
	Version string `json:"version"`
	// Mode is the one that install has set up. It is empty for units that were set up by hand.
	Mode         string       `json:"mode,omitempty"`
	Budget       term.Seconds `json:"budgetSeconds"`
	Longest      term.Seconds `json:"longestSeconds"`
	PodsCutShort int          `json:"podsCutShort"`
	// Inputs is nil if it would not fit.
	Inputs *Inputs `json:"inputs,omitempty"`
}

// Inputs is all that a reader needs, besides a pod's own object, to plan for that pod as the node does.
type Inputs struct {
	// Config has the node's settings that decide a plan, as a configuration file.
	Config string `json:"config"`
	// Asked has the longest grace period in each phase that has pods.
	Asked       map[string]term.Seconds `json:"askedSeconds,omitempty"`
	ForcedAfter term.Seconds            `json:"forcedAfterSeconds,omitempty"`
	// Kubelet has the time that kubelet's own graceful shutdown gives each priority.
	Kubelet       map[int32]term.Seconds `json:"kubeletSeconds,omitempty"`
	Platform      plan.Platform          `json:"platform,omitzero"`
	OnlyAPIServer bool                   `json:"onlyAPIServer,omitempty"`
	// Pinned lists the pods that have each pin, as NAMESPACE/NAME.
	Pinned map[plan.Pin][]string `json:"tied,omitempty"`
	// WithData has the start of the UID of each pod whose temporary volumes hold data.
	WithData    []string `json:"withData,omitempty"`
	PeersHidden bool     `json:"peersHidden,omitempty"`
	// SharedClaims are those that several pods have, and that one node at a time can have.
	SharedClaims []string `json:"sharedClaims,omitempty"`
	Zones        []Zone   `json:"zones,omitempty"`
}

// Zone is the nodes that can reach some volumes, with the start of the UID of each pod that has one.
type Zone struct {
	Nodes corev1.NodeSelector `json:"nodes"`
	Pods  []string            `json:"pods"`
}

func (in *Inputs) addVolumes(pods []plan.Pod) {
	users := map[string]int{}
	for _, pod := range pods {
		for _, claim := range pod.Claims {
			users[claim]++
			if users[claim] == 2 {
				in.SharedClaims = append(in.SharedClaims, claim)
			}
		}
		for _, nodes := range pod.VolumeAffinity {
			i := slices.IndexFunc(in.Zones, func(zone Zone) bool { return reflect.DeepEqual(zone.Nodes, nodes) })
			if i < 0 {
				i = len(in.Zones)
				in.Zones = append(in.Zones, Zone{Nodes: nodes})
			}
			in.Zones[i].Pods = append(in.Zones[i].Pods, shortUID(pod.UID))
		}
	}
}

// Summarise takes a plan, and the pods and limits that it was made from.
func Summarise(version string, c config.Config, pods []plan.Pod, limits plan.Limits, p plan.Plan) Summary {
	inputs := &Inputs{
		Config: c.Planning(), ForcedAfter: term.Seconds(limits.ForcedAfter), Platform: limits.Platform,
		Asked: map[string]term.Seconds{}, Kubelet: map[int32]term.Seconds{}, Pinned: map[plan.Pin][]string{},
	}
	for _, level := range limits.Kubelet {
		inputs.Kubelet[level.Priority] = term.Seconds(level.Time)
	}
	for _, pod := range pods {
		inputs.OnlyAPIServer = inputs.OnlyAPIServer || pod.BesideOnlyAPIServer
		inputs.PeersHidden = inputs.PeersHidden || pod.Peer == plan.PeersHidden
		endsInPlace := pod.Controller == plan.JobKind && pod.NeverRestarts
		// No other fact changes the route of these.
		if pod.Static || pod.DaemonSet || pod.Controller == "" || endsInPlace {
			continue
		}
		if pod.Pin != "" {
			inputs.Pinned[pod.Pin] = append(inputs.Pinned[pod.Pin], pod.Namespace+"/"+pod.Name)
		}
		if slices.ContainsFunc(pod.Temporary, func(volume string) bool { return slices.Contains(pod.Scratch, volume) }) {
			inputs.WithData = append(inputs.WithData, shortUID(pod.UID))
		}
	}
	slices.Sort(inputs.WithData)
	inputs.addVolumes(pods)
	for _, phase := range p.Phases {
		for _, pod := range phase.Pods {
			inputs.Asked[phase.Name] = max(inputs.Asked[phase.Name], pod.Asked)
		}
	}
	return Summary{
		FormatVersion: FormatVersion, Version: version,
		Budget: p.Budget, Longest: p.Longest, PodsCutShort: p.CutShort(), Inputs: inputs,
	}
}

func shortUID(uid string) string { return fmt.Sprintf("%.8s", uid) }

// Encode returns the value of PlanAnnotation.
func (s Summary) Encode() string {
	if len(encode(s)) > MaxSize {
		s.Inputs = nil
	}
	return encode(s)
}

// SummaryOf reads a Node's PlanAnnotation.
func SummaryOf(node *corev1.Node) (Summary, error) { return decode[Summary](node, PlanAnnotation) }

// Plan says what the node would give these pods, which may be only some of its own.
// It takes the cluster's Nodes, or nil if they are not known.
func (s Summary) Plan(occasion plan.Occasion, pods []*corev1.Pod, nodes []*corev1.Node) (plan.Plan, error) {
	return s.plan(pods, nodes, func(p plan.Planner) plan.Planner { return p.For(occasion) })
}

// PlanRequest is Plan for the drain that a request with these options begins.
// It goes by the default settings if the node's own are not known.
func (s Summary) PlanRequest(options Options, pods []*corev1.Pod, nodes []*corev1.Node) plan.Plan {
	occasion := func(p plan.Planner) plan.Planner { return p.ForMaintenance(options.Departure()) }
	planned, err := s.plan(pods, nodes, occasion)
	if err != nil {
		// The default settings are valid.
		planned, _ = Summary{Inputs: &Inputs{}}.plan(pods, nodes, occasion)
	}
	return planned
}

func (s Summary) plan(pods []*corev1.Pod, nodes []*corev1.Node, occasion func(plan.Planner) plan.Planner) (plan.Plan, error) {
	in := s.Inputs
	if in == nil {
		return plan.Plan{}, errors.New("its phases and pinned pods are too many to publish, so run 'gracebridge plan' on the node")
	}
	c, err := config.Parse([]byte(in.Config), config.Detected{})
	var planner plan.Planner
	if err == nil {
		planner, err = plan.NewPlanner(c)
	}
	if err != nil {
		return plan.Plan{}, fmt.Errorf("its settings are damaged, or need a newer plugin: %.256w", err)
	}
	limits, others := plan.Limits{ForcedAfter: time.Duration(in.ForcedAfter), Platform: in.Platform}, plan.Demand{}
	for priority, allowed := range in.Kubelet {
		limits.Kubelet = append(limits.Kubelet, plan.KubeletLevel{Priority: priority, Time: time.Duration(allowed)})
	}
	for phase, asked := range in.Asked {
		others.Add(phase, time.Duration(asked))
	}
	var otherNode plan.Peer
	if len(pods) > 0 {
		otherNode = s.OtherNode(pods[0].Spec.NodeName, nodes)
	}
	described := make([]plan.Pod, len(pods))
	for i, pod := range pods {
		described[i] = in.describe(pod, nodes)
		described[i].OtherNode = otherNode
	}
	return occasion(planner).Plan(described, others, c.ShutdownGracePeriod, limits), nil
}

// describe adds what only the node knows to what a pod says of itself.
func (in *Inputs) describe(pod *corev1.Pod, nodes []*corev1.Node) plan.Pod {
	described := plan.FromAPI(pod)
	described.BesideOnlyAPIServer = in.OnlyAPIServer
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil && slices.Contains(in.SharedClaims, pod.Namespace+"/"+claim.ClaimName) {
			described.Claims = append(described.Claims, pod.Namespace+"/"+claim.ClaimName)
		}
	}
	for _, zone := range in.Zones {
		if slices.Contains(zone.Pods, shortUID(described.UID)) {
			described.VolumeAffinity = append(described.VolumeAffinity, zone.Nodes)
		}
	}
	described.Peer = in.find(nodes, func(node *corev1.Node) bool { return plan.IsPeer(node, pod, described.VolumeAffinity) })
	for pin, names := range in.Pinned {
		if slices.Contains(names, pod.Namespace+"/"+pod.Name) {
			described.Pin = pin
		}
	}
	return described.WithData(func(uid, _ string) bool { return !slices.Contains(in.WithData, shortUID(uid)) })
}

// Placement says where a pod's replacement could run, as far as the node has published what ties it.
type Placement struct {
	// WaitsForNode is set if it could run only on this node.
	WaitsForNode bool
	// Fits reports whether another node is in service, and suits the pod and its volumes.
	Fits func(*corev1.Node) bool
}

// PlacementOf takes one of the node's pods.
func (s Summary) PlacementOf(pod *corev1.Pod) Placement {
	described := cmp.Or(s.Inputs, &Inputs{}).describe(pod, nil)
	return Placement{described.WaitsForNode(), func(node *corev1.Node) bool { return plan.IsPeer(node, pod, described.VolumeAffinity) }}
}

// DefaultPlan is Plan for a node whose settings are not known.
func DefaultPlan(occasion plan.Occasion, pods []*corev1.Pod) plan.Plan {
	// The default settings are valid.
	planned, _ := Summary{Inputs: &Inputs{}}.Plan(occasion, pods, nil)
	return planned
}

// OtherNode says what the node with that name would find, if it looked among these for one that could stand in for it.
func (s Summary) OtherNode(name string, nodes []*corev1.Node) plan.Peer {
	own := slices.IndexFunc(nodes, func(node *corev1.Node) bool { return node.Name == name })
	if own < 0 {
		nodes = nil
	}
	return cmp.Or(s.Inputs, &Inputs{}).find(nodes, func(node *corev1.Node) bool { return plan.StandsIn(node, nodes[own]) })
}

// find says what the node's own search would give.
func (in *Inputs) find(nodes []*corev1.Node, fits func(*corev1.Node) bool) plan.Peer {
	switch {
	case in.PeersHidden:
		return plan.PeersHidden
	case nodes == nil:
		return ""
	case slices.ContainsFunc(nodes, fits):
		return plan.PeerFound
	default:
		return plan.NoPeer
	}
}
