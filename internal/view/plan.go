// Package view prints plans and reports for people, the same on a node and from kubectl.
package view

import (
	"fmt"
	"slices"

	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
)

var headings = map[plan.Occasion]string{plan.PowerOff: "AT A POWER-OFF", plan.Reboot: "AT A REBOOT", plan.Maintenance: "IN MAINTENANCE"}

// Plan prints a table of the pods, and remarks on it.
func Plan(out term.Terminal, p plan.Plan) error {
	var rows []term.Row
	var remarks []string
	guessed, limits := 0, map[plan.Limit]bool{}
	for _, phase := range p.Phases {
		for _, pod := range phase.Pods {
			row := term.Row{Cells: []string{
				phase.Name, phase.Deadline.String(), pod.Namespace, pod.Name,
				pod.Asked.String(), pod.WorstCase.String(), pod.Allowance.String(),
			}}
			limits[pod.LimitedBy] = true
			if pod.CutShort {
				row.Cells[len(row.Cells)-1] += " (cut short)"
				row.Colour = term.Yellow
			}
			row.Cells = append(row.Cells, Route(pod))
			if pod.Remedy != "" && !slices.Contains(remarks, pod.Remedy) {
				remarks = append(remarks, pod.Remedy)
			}
			if pod.Guessed {
				guessed++
			}
			for _, container := range pod.IgnoresStopSignal {
				remark := fmt.Sprintf("%s/%s %s: %s.", pod.Namespace, pod.Name, container, report.IgnoresStopSignal)
				remarks = append(remarks, term.Clean(remark))
			}
			rows = append(rows, row)
		}
	}
	if len(rows) == 0 {
		_, err := fmt.Fprintln(out, "No pods are running.")
		return err
	}
	header := []string{"PHASE", "ENDS BY", "NAMESPACE", "POD", "ASKED", "GETS AT LEAST", "GETS NOW", headings[p.For]}
	if err := out.Print(header, rows); err != nil {
		return err
	}
	if limits[plan.ByKubelet] {
		remarks = append(remarks, "Kubelet's own graceful shutdown goes first, and cuts pods short.\n"+
			"'gracebridge install --replace-kubelet-shutdown' turns it off.")
	}
	if limits[plan.BySystemd] {
		remarks = append(remarks, "systemd would force the power off before the budget ends, so the drain ends sooner.")
	}
	if platform := p.Platform.Describe(); platform != "" {
		remarks = append(remarks, term.Clean(platform))
	}
	if guessed > 0 {
		remarks = append(remarks, fmt.Sprintf("The priorities and sidecars of %d of %d pods are not known, and count as 0 and none:\n"+
			"the daemon has not had them from the API server.", guessed, len(rows)))
	}
	fmt.Fprintf(out, "\nThe pods take at most %s of the %s budget. Releasing their networks and volumes takes a little longer.\n",
		p.Longest, p.Budget)
	for _, remark := range remarks {
		fmt.Fprintln(out, remark)
	}
	return nil
}

// Route says in a few words what becomes of a pod.
func Route(pod plan.PlannedPod) string {
	text := string(pod.Route)
	if pod.Route == plan.MovesOnceStopped {
		text = "moves once stopped"
	}
	if pod.RouteReason != "" {
		text += ": " + pod.RouteReason
	}
	return text
}
