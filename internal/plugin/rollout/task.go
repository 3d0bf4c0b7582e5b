// Package rollout takes nodes through a reboot, a power-off or a drain, a few at a time. The nodes
// decide about pods, and it about workloads. Its progress is on the Nodes, so it can die at any moment.
package rollout

import (
	"cmp"
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"gracebridge/internal/nodeapi"
)

// Share is a number of nodes, or a percentage of them. It is also a flag.
type Share struct {
	Count   int
	Percent bool
}

// Set implements pflag.Value. It reads 010 as ten.
func (s *Share) Set(text string) (err error) {
	text, s.Percent = strings.CutSuffix(strings.TrimSpace(text), "%")
	if s.Count, err = strconv.Atoi(text); err != nil || s.Count < 1 || s.Percent && s.Count > 100 {
		return errors.New("expected at least 1, or a percentage such as 10%")
	}
	return nil
}

func (s *Share) String() string {
	if s.Percent {
		return strconv.Itoa(s.Count) + "%"
	}
	return strconv.Itoa(s.Count)
}

// Type implements pflag.Value.
func (*Share) Type() string { return "N|N%" }

// of rounds down, but to no less than one node.
func (s *Share) of(nodes int) int {
	if s.Percent {
		return max(nodes*s.Count/100, 1)
	}
	return max(s.Count, 1)
}

// Choice is the nodes with these Names, or else those that the Selector matches.
type Choice struct {
	Names    []string
	Selector labels.Selector
}

// Has reports whether the node is one of them.
func (c Choice) Has(node *corev1.Node) bool {
	if len(c.Names) > 0 {
		return slices.Contains(c.Names, node.Name)
	}
	return c.Selector.Matches(labels.Set(node.Labels))
}

// Task is what the operator has asked for.
type Task struct {
	Action nodeapi.Action
	// Its Timeout also limits the wait for a node's turn, and for its return. With Immediate, the task is for the whole cluster at once.
	nodeapi.Options
	// The nodes in Skip are left out of the Choice.
	Choice
	Skip           []string
	MaxUnavailable Share
	AllowKilled    bool
	// Restart forgets an unfinished rollout of the same nodes.
	Restart  bool
	Commands Commands
	// NoOutage passes over a node that would cause one. With AllowEmpty, a Selector need not match any.
	NoOutage, AllowEmpty bool
	// StartWithin is zero if a node may start at any time. The runs that name one Window share that time.
	StartWithin time.Duration
	Window      string
}

func (t Task) skips(node *member) bool { return slices.Contains(t.Skip, node.Name) }

// selectorText is empty if the task names its nodes.
func (t Task) selectorText() string {
	if len(t.Names) > 0 {
		return ""
	}
	return t.Selector.String()
}

// missing returns the names that no node has.
func missing(names []string, all []*member) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return slices.ContainsFunc(all, func(node *member) bool { return node.Name == name })
	})
}

// choose returns the task's nodes, with those that it skips, in their order: the control plane last,
// and otherwise those that are out of service already first. The nodes of a zone follow each other.
func (t Task) choose(all []*member, continued unfinished) []*member {
	group := func(node *member) (group int) {
		if node.inControlPlane {
			group = 2
		}
		if node.seen.Available() {
			group++
		}
		return group
	}
	chosen := slices.DeleteFunc(slices.Clone(all), func(node *member) bool {
		return !t.Has(node.Node) && !t.ownsMarkOf(node) && !t.inherits(node, continued)
	})
	slices.SortFunc(chosen, func(a, b *member) int {
		return cmp.Or(group(a)-group(b), strings.Compare(a.zone(), b.zone()), strings.Compare(a.Name, b.Name))
	})
	return chosen
}

// stopsAt reports whether a node's kills fail the task.
func (t Task) stopsAt(p Progress) bool { return p.Killed > p.AlwaysKilled && !t.AllowKilled }

// holds returns the points at which each node waits for the rollout.
func (t Task) holds() []nodeapi.HoldPoint {
	points := []nodeapi.HoldPoint{t.holdPoint()}
	for _, hook := range t.Commands.atHolds() {
		points = append(points, hookPoints[hook])
	}
	return points
}

// holdPoint is the first of them.
func (t Task) holdPoint() nodeapi.HoldPoint {
	if t.Immediate {
		return nodeapi.BeforeStorage
	}
	return nodeapi.AfterCordon
}

func newID() string { return strings.ToLower(rand.Text()[:12]) }

func newRequest(action nodeapi.Action, options nodeapi.Options, node *member, now time.Time) nodeapi.Request {
	return nodeapi.Request{
		FormatVersion: nodeapi.FormatVersion, ID: newID(), Action: action, BootID: node.availability.BootID,
		Expires: now.Add(nodeapi.RequestLifetime).UTC().Truncate(time.Second), Options: options,
	}
}
