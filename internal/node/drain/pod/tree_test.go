package pod

import (
	"slices"
	"testing"
)

func TestWhoGetsASignal(t *testing.T) {
	// Each process is {PID, parent, session}. Those with an even PID have a handler.
	for name, test := range map[string]struct {
		processes     [][3]int
		job           bool
		heirs, others []int
	}{
		"a server behind two shells":     {processes: [][3]int{{3, 1, 1}, {4, 3, 1}}, heirs: []int{4}, others: []int{3, 4}},
		"a launcher and its worker":      {processes: [][3]int{{2, 1, 1}, {4, 2, 1}}, heirs: []int{2}, others: []int{2, 4}},
		"two branches":                   {processes: [][3]int{{2, 1, 1}, {3, 1, 1}, {5, 3, 1}}, heirs: []int{2, 5}, others: []int{2, 3, 5}},
		"a Job's step without a handler": {processes: [][3]int{{3, 1, 1}, {4, 1, 1}}, job: true, heirs: []int{4}, others: []int{4}},
		"but under a script with a trap": {processes: [][3]int{{2, 1, 1}, {3, 2, 1}}, job: true, heirs: []int{2}, others: []int{2, 3}},
		"a shell that exec started":      {processes: [][3]int{{7, 99, 7}, {9, 7, 7}, {8, 7, 7}}, others: []int{8}},
		"an orphan of such a shell":      {processes: [][3]int{{9, 1, 7}}},
		"a child in its own session":     {processes: [][3]int{{3, 1, 3}, {5, 3, 3}}, heirs: []int{5}, others: []int{3, 5}},
	} {
		all := tree{processes: []Process{{PID: 1, Parent: 99, Session: 1}}, job: test.job, handles: func(pid int) bool { return pid%2 == 0 }}
		for _, p := range test.processes {
			all.processes = append(all.processes, Process{PID: p[0], Parent: p[1], Session: p[2]})
		}
		pids := func(processes []Process) (pids []int) {
			for _, p := range processes {
				pids = append(pids, p.PID)
			}
			return pids
		}
		if heirs, others := pids(all.heirs()), pids(all.others()); !slices.Equal(heirs, test.heirs) || !slices.Equal(others, test.others) {
			t.Errorf("%s: got the heirs %v and the others %v, want %v and %v", name, heirs, others, test.heirs, test.others)
		}
	}
}
