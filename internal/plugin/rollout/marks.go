package rollout

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/cluster"
	"gracebridge/internal/plugin/workload"
)

const (
	// maxMarkSize allows for the workloads of a full node. A mark has those only during its node's turn.
	maxMarkSize = 64 << 10
	// keptRecords lets a few other rollouts pass over a node while one is unfinished.
	keptRecords = 8
)

// mark is on a Node from the start of a rollout until that has finished with the node.
type mark struct {
	FormatVersion int `json:"formatVersion"`
	Origin
	// Selector is empty if the rollout named its nodes. Hooks are those at which its nodes wait for a command.
	Selector string `json:"selector,omitempty"`
	Hooks    []Hook `json:"hooks,omitempty"`
	// BootID is the boot that the node is to leave. Once it has, the rollout never asks it again.
	BootID string `json:"bootID"`
	// Before is set at the start of the node's turn.
	Before baseline `json:"before,omitzero"`
	// Reported is set on a node that is back, and keeps its mark only because the rollout has failed. Its kills stop no later run.
	Reported bool `json:"reported,omitempty"`
}

// baseline is what a node's turn must leave as it found it.
type baseline struct {
	// Ready counts the ready pods, on all nodes, of each workload that the node had.
	Ready       map[workload.ID]int `json:"ready,omitempty"`
	Allocatable corev1.ResourceList `json:"allocatable,omitempty"`
	Pods        []podRef            `json:"pods,omitempty"`
}

// podRef is a pod that a node had, as NAMESPACE/NAME and the start of its UID.
type podRef struct {
	Name       string `json:"name"`
	UID        string `json:"uid"`
	OfWorkload bool   `json:"ofWorkload,omitempty"`
}

func refOf(p *pod) podRef {
	return podRef{Name: p.key(), UID: fmt.Sprintf("%.8s", p.UID), OfWorkload: p.workload != ""}
}

// markOf returns nil for a mark that is damaged.
func markOf(node *corev1.Node) *mark {
	var m mark
	text := node.Annotations[nodeapi.RolloutAnnotation]
	if len(text) > maxMarkSize || json.Unmarshal([]byte(text), &m) != nil || m.FormatVersion != nodeapi.FormatVersion {
		return nil
	}
	return &m
}

func (m mark) encode() *string {
	m.FormatVersion = nodeapi.FormatVersion
	// These types cannot fail to encode.
	text, _ := json.Marshal(m)
	// The rollout can do without the names, and not without its mark.
	if len(text) > maxMarkSize {
		m.Before.Pods = nil
		text, _ = json.Marshal(m)
	}
	return new(string(text))
}

// record takes the place of a mark. It tells a node that a rollout has finished with from one that it never had.
type record struct {
	Rollout string `json:"rollout"`
	BootID  string `json:"bootID"`
	Back    bool   `json:"back,omitempty"`
}

// recordsOf returns the newest first. An annotation that is damaged has none.
func recordsOf(node *corev1.Node) (records []record) {
	text := node.Annotations[nodeapi.RebootsAnnotation]
	if len(text) > nodeapi.MaxSize || json.Unmarshal([]byte(text), &records) != nil {
		return nil
	}
	return records
}

// finished returns the annotations that replace a node's mark with its record.
func finished(node *corev1.Node, m mark) cluster.Values {
	others := slices.DeleteFunc(recordsOf(node), func(r record) bool { return r.Rollout == m.Rollout })
	records := append([]record{{Rollout: m.Rollout, BootID: m.BootID, Back: true}}, others...)
	text, _ := json.Marshal(records[:min(len(records), keptRecords)])
	return cluster.Values{nodeapi.RolloutAnnotation: nil, nodeapi.RebootsAnnotation: new(string(text))}
}

// unfinished has one mark of each rollout that the task continues, the oldest first.
type unfinished []mark

// unfinishedOf counts the marks of nodes that are skipped, or their rollout would be forgotten.
func (t Task) unfinishedOf(all []*member) (rollouts unfinished) {
	// Only a reboot leaves a node looking as it did before.
	if t.Action != nodeapi.Reboot || t.Restart {
		return nil
	}
	for _, node := range all {
		if t.ownsMarkOf(node) && !rollouts.has(node.mark.Rollout) {
			rollouts = append(rollouts, *node.mark)
		}
	}
	slices.SortFunc(rollouts, func(a, b mark) int { return a.Began.Compare(b.Began) })
	return rollouts
}

// ownsMarkOf also holds for a node that the task's selector has chosen before. A reboot takes off the label that asks for it.
func (t Task) ownsMarkOf(node *member) bool {
	return node.mark != nil && (t.Has(node.Node) || t.sharesSelector(*node.mark))
}

func (t Task) sharesSelector(m mark) bool { return m.Selector != "" && m.Selector == t.selectorText() }

// inherits reports whether the node is part of a rollout that the task continues with the same selector.
func (t Task) inherits(node *member, continued unfinished) bool {
	return slices.ContainsFunc(continued, func(m mark) bool {
		return t.sharesSelector(m) && entryOf(node.Node).Rollout == m.Rollout
	})
}

// requireHooks keeps a continuation from rebooting some nodes with an upgrade or a check, and others without.
func (u unfinished) requireHooks(hooks []Hook) error {
	for _, m := range u {
		for _, hook := range slices.Concat(m.Hooks, hooks) {
			if slices.Contains(m.Hooks, hook) != slices.Contains(hooks, hook) {
				return fmt.Errorf("this command and the unfinished rollout of %s differ in whether they have %.20s. "+
					"Give the same commands, or end that rollout with 'kubectl gracebridge cancel'",
					m.Began.Format(time.RFC3339), hook.flag())
			}
		}
	}
	return nil
}

func (u unfinished) has(rollout string) bool {
	return slices.ContainsFunc(u, func(m mark) bool { return m.Rollout == rollout })
}

// isDoneWith reports whether one of the rollouts has rebooted the node, and none has yet to.
func (u unfinished) isDoneWith(node *member) bool {
	return node.mark == nil && slices.ContainsFunc(recordsOf(node.Node), func(r record) bool { return r.Back && u.has(r.Rollout) })
}

// begun returns the request with which an earlier run has left the node, if it has.
func (t Task) begun(node *member, m mark, account Account, now time.Time) (nodeapi.Request, bool) {
	// A reboot that came before the node's upgrade does not count.
	upgraded := t.Commands[BeforeReboot] == "" || account.command(BeforeReboot).passed()
	switch rebooted := t.Action == nodeapi.Reboot && node.hasLeft(m.BootID) && upgraded; {
	case node.obeys(now) && node.request.Action == t.Action && !rebooted:
		return node.request, true
	case rebooted && node.request.BootID == m.BootID && node.request.Action == nodeapi.Reboot:
		return node.request, true
	default:
		return nodeapi.Request{Action: nodeapi.Reboot, BootID: m.BootID}, rebooted
	}
}
