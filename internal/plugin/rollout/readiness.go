package rollout

import (
	"maps"
	"slices"
	"time"

	"gracebridge/internal/plugin/workload"
	"gracebridge/internal/term"
)

// WorkloadResult is how a workload has fared, during the turns of the nodes that it was on.
type WorkloadResult struct {
	Workload    workload.ID  `json:"workload"`
	FewestReady int          `json:"fewestReady"`
	WithNone    term.Seconds `json:"withNoneSeconds"`
}

// readiness is how a workload has fared during one node's turn.
type readiness struct {
	Fewest  int      `json:"fewest"`
	Outages []outage `json:"outages,omitempty"`
}

// outage is a time with no ready pod.
type outage struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

// mostOutages keeps a workload that flaps from filling the Node. Any further one lengthens the last.
const mostOutages = 8

// observe takes in a workload as it is now, and the time of the last look. Nobody may have watched in between,
// as when the plugin ran on the node. A pod there that has become ready since then counts as down until it did.
func (r readiness) observe(state workload.State, node string, since time.Time) readiness {
	steady, firstReady := 0, state.Now
	for _, p := range state.Pods {
		if !p.Ready || p.Deleted {
			continue
		}
		restarted := p.Node == node && p.ReadySince.After(since) && !p.ReadySince.After(state.Now)
		if !restarted {
			steady++
		}
		if p.ReadySince.Before(firstReady) {
			firstReady = p.ReadySince
		}
	}
	r.Fewest = min(r.Fewest, steady)
	last := len(r.Outages) - 1
	wasOut := last >= 0 && !r.Outages[last].To.Before(since)
	switch {
	case steady > 0 && !wasOut || !firstReady.After(since):
	case wasOut || len(r.Outages) == mostOutages:
		r.Outages = append(r.Outages[:last:last], outage{r.Outages[last].From, firstReady})
	default:
		r.Outages = append(slices.Clip(r.Outages), outage{since, firstReady})
	}
	return r
}

// workloadsOf counts once a time that several nodes' turns have seen.
func workloadsOf(entries []entry) (results []WorkloadResult) {
	all := map[workload.ID]readiness{}
	for _, e := range entries {
		for id, r := range e.Workloads {
			if known, found := all[id]; found {
				r = readiness{min(r.Fewest, known.Fewest), slices.Concat(r.Outages, known.Outages)}
			}
			all[id] = r
		}
	}
	for _, id := range slices.Sorted(maps.Keys(all)) {
		results = append(results, WorkloadResult{id, all[id].Fewest, term.Seconds(lengthOf(all[id].Outages))})
	}
	return results
}

// lengthOf rounds up, so that no outage passes for none.
func lengthOf(outages []outage) (total time.Duration) {
	var counted time.Time
	for _, o := range slices.SortedFunc(slices.Values(outages), func(a, b outage) int { return a.From.Compare(b.From) }) {
		if o.From.After(counted) {
			counted = o.From
		}
		if o.To.After(counted) {
			total, counted = total+o.To.Sub(counted), o.To
		}
	}
	return (total + time.Second - 1).Truncate(time.Second)
}
