package kube

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"time"

	"gracebridge/internal/nodeapi"
)

// Remote carries out the requests that the plugin writes on the Node.
type Remote interface {
	// Begin returns once the work on a request has begun.
	Begin(ctx context.Context, request nodeapi.Request) error
	// Finish must be called until it reports true. Its error then says why the request has failed.
	Finish(ctx context.Context, request nodeapi.Request) (ended bool, err error)
}

// requests is what the daemon remembers of them. It outlives a reboot.
type requests struct {
	// Digest is of the annotation that Answer is to.
	Digest string         `json:"digest,omitempty"`
	Answer nodeapi.Answer `json:"answer,omitzero"`
	// Serving is the request that is being carried out, if there is one.
	Serving *nodeapi.Request `json:"serving,omitempty"`
	// Taken has the expiry of each request that was accepted, by its ID.
	Taken map[string]time.Time `json:"taken,omitempty"`
}

// consider answers the annotation, unless that has been done. It also returns the request if it has accepted one.
func (r requests) consider(text string, obeys bool, bootID string, now time.Time) (requests, *nodeapi.Request) {
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(text)))
	if text == "" || digest == r.Digest {
		return r, nil
	}
	request, err := nodeapi.ParseRequest(text)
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

// finishRequest sees the request that is being served to its end. A boot ends any.
func (w *Watcher) finishRequest(ctx context.Context, bootID string) {
	serving := w.cache.Requests.Serving
	if serving == nil {
		return
	}
	ended, err := true, error(nil)
	if serving.BootID == bootID {
		ended, err = w.Remote.Finish(ctx, *serving)
	}
	if ended {
		w.cache.Requests.Serving = nil
		w.cache.Requests.end(*serving, err)
	}
}

// beginRequest stores that the request was taken before it acts, so that a daemon which dies does not act twice.
func (w *Watcher) beginRequest(ctx context.Context, request nodeapi.Request) {
	log, earlier := w.Log.WithField("id", request.ID), w.cache.Requests.Serving
	log.Warn("The Node has a request for a ", request.Action)
	w.cache.Requests.Serving = &request
	// A full disk must not prevent a reboot, and the boot ID alone keeps that from running twice.
	if err := w.cache.save(w.Paths); err != nil {
		log.WithError(err).Warn("Cannot store the request")
	}
	if err := w.Remote.Begin(ctx, request); err != nil {
		log.WithError(err).Error("The request has failed")
		w.cache.Requests.Serving = earlier
		w.cache.Requests.end(request, err)
	}
}
