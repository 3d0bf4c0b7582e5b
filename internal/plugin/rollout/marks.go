package rollout

import (
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/nodeapi"
)

// keptMarks lets a few other rollouts pass over a node while one is unfinished.
const keptMarks = 8

// mark is written with a request for a reboot. Once the node has left that boot, the rollout never asks it again.
type mark struct {
	Rollout string `json:"rollout"`
	BootID  string `json:"bootID"`
	// Back is set once the rollout has seen the node return, and has reported how its drain went.
	Back bool `json:"back,omitempty"`
}

// marksOf returns the newest first. An annotation that is damaged has none.
func marksOf(node *corev1.Node) (marks []mark) {
	text := node.Annotations[nodeapi.RebootsAnnotation]
	if len(text) > nodeapi.MaxSize || json.Unmarshal([]byte(text), &marks) != nil {
		return nil
	}
	return marks
}

func markOf(node *corev1.Node, rollout string) (mark, bool) {
	marks := marksOf(node)
	if i := slices.IndexFunc(marks, func(m mark) bool { return m.Rollout == rollout }); i >= 0 {
		return marks[i], true
	}
	return mark{}, false
}

// withMark returns the value of the Node's annotation with that mark.
func withMark(node *corev1.Node, m mark) *string {
	others := slices.DeleteFunc(marksOf(node), func(other mark) bool { return other.Rollout == m.Rollout })
	text, _ := json.Marshal(append([]mark{m}, others[:min(len(others), keptMarks-1)]...))
	return new(string(text))
}

// liveRequest returns the request that the node is carrying out, or may yet.
func liveRequest(node *corev1.Node, now time.Time) (nodeapi.Request, bool) {
	request, err := nodeapi.ParseRequest(node.Annotations[nodeapi.RequestAnnotation])
	service, _ := nodeapi.AvailabilityOf(node)
	if err != nil || request.BootID != service.BootID {
		return request, false
	}
	if service.Answer.ID == request.ID {
		return request, service.Answer.Status == nodeapi.Accepted
	}
	return request, now.Before(request.Expires)
}

// begun returns the request with which an earlier run of the rollout has left the node, and whether that run saw it to its end.
func (t Task) begun(rollout string, node *corev1.Node, now time.Time) (request *nodeapi.Request, ended Step) {
	m, marked := markOf(node, rollout)
	live, isLive := liveRequest(node, now)
	switch {
	case marked && m.Back:
		return nil, Back
	case marked && m.BootID != bootOf(node):
		return &nodeapi.Request{Action: nodeapi.Reboot, BootID: m.BootID}, ""
	case t.Action == nodeapi.PowerOff && hasPoweredOff(node, isLive && live.Action == nodeapi.PowerOff):
		return nil, Off
	case isLive && live.Action == t.Action:
		return &live, ""
	default:
		return nil, ""
	}
}
