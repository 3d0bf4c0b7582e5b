package lifecycle

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/nodeapi"
)

// requests is what the daemon remembers of them. It outlives a reboot.
type requests struct {
	// Digest is of the annotation that Answer is to.
	Digest string         `json:"digest,omitempty"`
	Answer nodeapi.Answer `json:"answer,omitzero"`
	// Active is the request that is being carried out, if there is one.
	Active *nodeapi.Request `json:"active,omitempty"`
	Stage  stage            `json:"stage,omitempty"`
	// Reached is the uptime at which the node began to wait at its Stage, and Renewed that of the hold's last renewal.
	Reached time.Duration `json:"reached,omitempty"`
	Renewed time.Duration `json:"renewed,omitempty"`
	// Taken has the expiry of each request that was accepted, by its ID.
	Taken map[string]time.Time `json:"taken,omitempty"`
}

// recall takes the Node's word for what has been answered, if the daemon has no memory of any request.
func (r requests) recall(node *corev1.Node) requests {
	published, _ := nodeapi.AvailabilityOf(node)
	text := node.Annotations[nodeapi.RequestAnnotation]
	if request, _ := nodeapi.ParseRequest(text); r.Digest == "" && request.ID != "" && request.ID == published.Answer.ID {
		r.Digest, r.Answer = digestOf(text), published.Answer
		if r.Answer.Status == nodeapi.Accepted {
			r.activate(request)
		}
	}
	return r
}

func digestOf(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// amended returns the active request with the holds that the annotation has, if those are new.
func (r requests) amended(text string) (_ nodeapi.Request, changed bool) {
	written, err := nodeapi.ParseRequest(text)
	if err != nil || r.Active == nil || written.ID != r.Active.ID {
		return nodeapi.Request{}, false
	}
	amended := *r.Active
	// A hold that has been ended stays so.
	amended.Holds = slices.DeleteFunc(slices.Clone(amended.Holds), func(p nodeapi.HoldPoint) bool { return !written.HoldsAt(p) })
	amended.Renewals, amended.Pinned = written.Renewals, amended.Pinned || written.Pinned
	return amended, amended.Encode() != r.Active.Encode()
}

// consider answers the annotation, unless that has been done. It also returns the request if it has accepted one.
func (r requests) consider(text string, obeys bool, bootID string, now time.Time) (requests, *nodeapi.Request) {
	digest := digestOf(text)
	if text == "" || digest == r.Digest {
		return r, nil
	}
	request, err := nodeapi.ParseRequest(text)
	// A request keeps its answer when its holds change.
	if err == nil && request.ID == r.Answer.ID && r.Answer.Status != nodeapi.Refused {
		return r, nil
	}
	_, repeated := r.Taken[request.ID]
	switch {
	case !obeys:
		err = errors.New("remoteControl is off on this node")
	case err != nil:
	case repeated:
		err = errors.New("a request with this id has been served before")
	default:
		err = request.Stale(bootID, now)
	}
	r.Digest = digest
	if err != nil {
		r.Answer = nodeapi.Answer{ID: request.ID, Status: nodeapi.Refused, Why: err.Error()}
		return r, nil
	}
	taken := map[string]time.Time{request.ID: request.Expires}
	maps.Copy(taken, r.Taken)
	maps.DeleteFunc(taken, func(_ string, expires time.Time) bool { return now.After(expires) })
	r.Answer, r.Taken = nodeapi.Answer{ID: request.ID, Status: nodeapi.Accepted}, taken
	return r, &request
}

// end records how a request has ended, unless a later one has been answered since.
func (r *requests) end(request nodeapi.Request, err error) {
	if r.Answer != (nodeapi.Answer{ID: request.ID, Status: nodeapi.Accepted}) {
		return
	}
	r.Answer.Status = nodeapi.Done
	if err != nil {
		r.Answer.Status, r.Answer.Why = nodeapi.Failed, fmt.Sprintf("%.600s", err)
	}
}
