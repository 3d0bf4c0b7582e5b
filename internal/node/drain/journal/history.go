package journal

import (
	"gracebridge/internal/config"
	"gracebridge/internal/report"
)

// History reads the stored reports. A report on disk cannot say that its drain has
// died, so History checks it against the journal and the lock.
type History struct {
	report.Store
	journal Store
}

// HistoryAt returns a node's history.
func HistoryAt(paths config.Paths) History {
	return History{report.Store{Dir: paths.Reports()}, StoreAt(paths)}
}

// Load reads the report with that ID, or the latest if the ID is empty.
func (h History) Load(id string) (*report.Report, error) {
	r, err := h.Store.Load(id)
	if err != nil {
		return nil, err
	}
	// The lock is read first, so that a drain that ends meanwhile is not taken for dead.
	draining := h.journal.Draining()
	if state, _ := h.journal.Load(); state != nil && state.ID == r.ID {
		r = state.Report()
		if draining {
			return r, nil
		}
	}
	r.Abandon()
	return r, nil
}

// LastToStopPods returns the latest report of a drain that began to stop a container.
func (h History) LastToStopPods() (*report.Report, error) {
	ids, err := h.IDs()
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		if r, err := h.Load(id); err != nil || r.TouchedAPod() {
			return r, err
		}
	}
	return nil, report.ErrNone
}

// Stopping returns the sandbox IDs of the pods that a running drain is stopping now.
func (s Store) Stopping() map[string]bool {
	sandboxes := map[string]bool{}
	if state, _ := s.Load(); state != nil && s.Draining() {
		for _, pod := range state.Pods {
			for _, id := range pod.Sandboxes[pod.SandboxesStopped:] {
				sandboxes[id] = pod.Terminating() && !state.spares(pod)
			}
		}
	}
	return sandboxes
}
