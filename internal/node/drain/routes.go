package drain

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

// routes gathers what plan's rules look at, and so answers what becomes of each pod.
type routes struct {
	Drain

	mu        sync.Mutex
	departure plan.Departure
	// seen has every pod that the API server has shown, as it last had it. latest has only those that it has now.
	latest kube.View
	seen   map[string]kube.SeenPod
	// searched is set once peers has the result of the search for other Nodes.
	searched  bool
	peers     map[string]plan.Peer
	otherNode plan.Peer
	// hadData has each volume in which a file was seen. A pod that tidies up as it stops is no safer to move.
	hadData map[podVolume]bool
}

type podVolume struct{ podUID, name string }

func newRoutes(d Drain) *routes {
	r := &routes{Drain: d, seen: map[string]kube.SeenPod{}, hadData: map[podVolume]bool{}}
	// Without a cordon, a pod that moved could come straight back.
	if d.Cluster != nil && d.MayCordon {
		r.departure = d.Journal.Progress().Departure
	}
	return r
}

func (r *routes) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

// lastSeen returns a pod as the API server last had it, or the zero value.
func (r *routes) lastSeen(uid string) (seen kube.SeenPod) {
	r.update(func() { seen = r.seen[uid] })
	return seen
}

// facts prefers what the API server says now to what is known without it.
func (r *routes) facts(pod plan.Ref) (plan.Facts, bool) {
	if seen := r.lastSeen(pod.UID); seen.Name != "" {
		return seen.Facts, true
	}
	return r.Facts(pod)
}

// factsOf returns the zero value for a pod that is not known.
func (r *routes) factsOf(pod plan.Ref) plan.Facts {
	facts, _ := r.facts(pod)
	return facts
}

// alone reports whether the search has shown that no other Node could stand in for this one.
func (r *routes) alone() (alone bool) {
	r.update(func() { alone = r.otherNode == plan.NoPeer })
	return alone
}

// of returns the route that a pod takes now.
func (r *routes) of(pod plan.Ref) plan.Route {
	route, _ := r.explain(pod)
	return route
}

// goesElsewhere reports whether the pod is to be evicted, and its replacement need not wait for this node.
func (r *routes) goesElsewhere(pod plan.Ref) bool {
	return r.of(pod) == plan.Moves && !r.describe(pod).WaitsForNode()
}

// endsForGood reports whether a pod that has stopped is to be given a final phase. One that can
// restart is not unless it is going, as some operators would keep it for ever.
func (r *routes) endsForGood(pod journal.Pod) bool {
	return r.of(pod.Ref) != plan.Stays || pod.CutOff()
}

func (r *routes) explain(pod plan.Ref) (plan.Route, plan.Reason) {
	var departure plan.Departure
	r.update(func() { departure = r.departure })
	return r.Planner.Route(r.describe(pod), r.neighbours, departure)
}

func (r *routes) neighbours(yield func(plan.Pod) bool) {
	var all []kube.SeenPod
	r.update(func() { all = slices.Collect(maps.Values(r.seen)) })
	for _, seen := range all {
		if !yield(r.describe(seen.Ref)) {
			return
		}
	}
}

func (r *routes) describe(ref plan.Ref) plan.Pod {
	facts, known := r.facts(ref)
	entry := r.Journal.Pod(ref.UID)
	if entry.Unstarted || entry.UID == "" && r.lastSeen(ref.UID).Pending {
		facts = facts.BeforeStart()
	}
	if entry.Deleted {
		facts.Deletion = cmp.Or(facts.Deletion, &plan.Deletion{})
	}
	r.update(func() {
		facts.Peer, facts.OtherNode = r.peers[ref.UID], r.otherNode
		if r.searched {
			facts.Peer = cmp.Or(facts.Peer, plan.NoPeer)
		}
	})
	pod := ref.With(facts)
	pod.Guessed = !known
	return pod.WithData(r.isEmpty)
}

func (r *routes) isEmpty(podUID, volume string) (empty bool) {
	empty = r.Volumes.IsEmpty(podUID, volume)
	r.update(func() {
		key := podVolume{podUID, volume}
		empty = empty && !r.hadData[key]
		r.hadData[key] = !empty
	})
	return empty
}

// peerDelay lets the nodes that get a power-off within two seconds of this one cordon themselves first.
const peerDelay = 2200 * time.Millisecond

// findPeers looks, once the Node is cordoned, for Nodes that could take its pods. The result is closed when every route is settled.
func (a *apiServer) findPeers() <-chan struct{} {
	forEachPod := a.request.Departure.NeedsPeer() && a.cordoned.Load()
	a.searchBegun = goDone(a.background, func() {
		if wait.All(a.ctx, a.cordon) && forEachPod {
			wait.For(a.ctx, peerDelay)
		}
	})
	return a.add(write{lane: "peers", after: []<-chan struct{}{a.searchBegun, a.firstView}, send: func(ctx context.Context) error {
		if a.request.Takes(kind.Ask) || a.request.Departure.IsPlanned() {
			other, err := a.Cluster.FindOtherNode(ctx)
			if err != nil && !kube.Refused(err) {
				return err
			}
			a.routes.update(func() { a.routes.otherNode = other })
		}
		if forEachPod {
			peers, err := a.Cluster.FindPeers(ctx)
			if err != nil && !a.noteRefusal(err) {
				return err
			}
			a.routes.update(func() { a.routes.peers, a.routes.searched = peers, true })
		}
		for _, pod := range a.Journal.State().Pods {
			if _, reason := a.routes.explain(pod.Ref); reason.Cause.IsOtherNodes() {
				a.Journal.Note("At least one pod stays because " + reason.String())
			}
		}
		return nil
	}}).done
}

// awaitPeers reports whether the routes have been settled. The API server is not to blame for peerDelay.
func (a *apiServer) awaitPeers(ctx context.Context) bool {
	return a.awaitWhileAnswering(ctx, a.cordon) && wait.All(ctx, a.searchBegun) && a.awaitWhileAnswering(ctx, a.peersFound)
}
