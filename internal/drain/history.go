package drain

import (
	"gracebridge/internal/config"
	"gracebridge/internal/drain/report"
)

// History is the stored reports, as they should be read: a report cannot say of
// itself that its drain died.
type History struct {
	report.Store
	state State
}

// HistoryAt is the node's.
func HistoryAt(paths config.Paths) History {
	return History{report.Store{Dir: paths.Reports()}, State{paths.RunDir()}}
}

// Load reads the report with that ID, or the latest if the ID is empty.
func (h History) Load(id string) (*report.Report, error) {
	r, err := h.Store.Load(id)
	if err != nil {
		return nil, err
	}
	if !h.Live(r.ID) {
		r.Abandon()
	}
	return r, nil
}

// Live reports whether that drain is still running.
func (h History) Live(id string) bool {
	current := h.state.Current()
	return current != nil && current.ID == id
}

// Current is the report of the drain that is running, or nil.
func (s State) Current() *report.Report {
	if journal, _ := s.Journal(); journal != nil && s.Draining() {
		return journal.Report
	}
	return nil
}
