package main

import (
	"cmp"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"gracebridge/internal/config"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/drain/trigger"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
)

// drainFlags say what kind of drain is wanted.
type drainFlags struct {
	handOver, deleteData, keepKubelet, force bool
	budget, timeout, waitForJobs             time.Duration
	then                                     shutdown
	powerCut                                 deadline
	why                                      term.Reason
}

func (f *drainFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.BoolVar(&f.handOver, "hand-over", false, "first send the pods that can move to other nodes")
	flags.BoolVar(&f.deleteData, "delete-emptydir-data", false, "hand over, and also move the pods whose emptyDir data would be deleted")
	flags.BoolVar(&f.keepKubelet, "keep-kubelet", false, "hand over, and leave kubelet and the pods that stay running")
	flags.Var(&f.then, "then", "shut the node down in this way if the drain completes")
	flags.BoolVar(&f.force, "force", false, "wait for a disruption budget only as long as a power-off would")
	flags.Var((*term.PositiveDuration)(&f.waitForJobs), "wait-for-jobs", "let running Jobs go on for this long before they are stopped")
	flags.Var((*term.PositiveDuration)(&f.timeout), "timeout",
		"fail if the cluster has not let every pod go after this long (default: keep waiting)")
	budgetFlag(command, &f.budget)
	flags.Var(&f.powerCut, "deadline", "when the power will be cut, as a duration from now or in RFC 3339")
	flags.Var(&f.why, "reason", "why the node is going down, for the pods' annotations and the report")
}

func (f *drainFlags) check() error {
	leavesPodsRunning := f.keepKubelet || f.waitForJobs > 0 || report.Shutdown(f.then) == report.Reboot
	switch {
	case !f.powerCut.IsZero() && leavesPodsRunning:
		return usageError{errors.New("--deadline stops every pod now and keeps it stopped, " +
			"so it cannot be used with --keep-kubelet, --wait-for-jobs or --then reboot")}
	case f.timeout > 0 && f.waitForJobs >= f.timeout:
		return usageError{errors.New("--wait-for-jobs must be shorter than --timeout")}
	default:
		return nil
	}
}

// departure returns the rules by which pods move. A node whose kubelet cannot be stopped is drained for nothing but a hand-over.
func (f *drainFlags) departure(setting config.HandOver, sharedUnit bool) plan.Departure {
	handOver := f.handOver || f.keepKubelet || setting == config.Always
	switch {
	case f.deleteData:
		return plan.Discarding
	// The power cut may hit the other nodes too.
	case !f.powerCut.IsZero() && handOver:
		return plan.Expected
	case !f.powerCut.IsZero():
		return plan.InPlace
	case handOver, sharedUnit && f.then == "" && setting != config.Never:
		return plan.Planned
	// The node's pods must fare no worse than at a power-off without a drain.
	default:
		return plan.DepartureAtShutdown(setting, report.Shutdown(f.then) == report.PowerOff)
	}
}

func (f *drainFlags) request(node trigger.Node, sharedUnit bool) kind.Request {
	basis := node.NewBasis(report.ByHand, f.departure(node.Config.HandOver, sharedUnit))
	basis.Budget, basis.Reason, basis.Then = cmp.Or(f.budget, basis.Budget), string(f.why), report.Shutdown(f.then)
	basis.ComesBack = basis.Then == report.Reboot
	terms := kind.Terms{Timeout: f.timeout, WaitForJobs: f.waitForJobs, Force: f.force, NeedsCordon: f.keepKubelet && !f.force}
	switch {
	case f.keepKubelet:
		return kind.KeepKubelet(basis, terms)
	case basis.Departure != plan.InPlace || f.then != "" || f.waitForJobs > 0:
		return kind.Planned(basis, terms)
	default:
		return kind.Immediate(basis)
	}
}

// shutdown is a flag.
type shutdown report.Shutdown

func (s *shutdown) Set(text string) error {
	*s = shutdown(text)
	if report.Shutdown(text) != report.Reboot && report.Shutdown(text) != report.PowerOff {
		return errors.New("expected reboot or poweroff")
	}
	return nil
}

func (s *shutdown) String() string { return string(*s) }

func (*shutdown) Type() string { return "reboot|poweroff" }

func budgetFlag(command *cobra.Command, value *time.Duration) {
	command.Flags().Var((*term.PositiveDuration)(value), "budget", "the time for all pods together (default: shutdownGracePeriod)")
}
