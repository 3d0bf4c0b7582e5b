package pod

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"syscall"
	"time"

	"github.com/moby/sys/signal"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/internal/node/drain/journal"
)

// A stock node sends SIGTERM to every process of a container, and the runtime signals
// only the first. So that no container ends worse than there, a stop signal that the first
// process ignores is passed down, and the last call is one SIGTERM to the others.

// schedule returns the times that follow a signal that is sent now, with that much grace left.
func (s Stopper) schedule(c journal.Container, processes []Process, grace time.Duration) journal.Signal {
	now := s.Journal.Now()
	signal := journal.Signal{
		Visible: len(processes) > 0, GraceEnd: now.Add(grace), KillAt: now.Add(grace),
		Ignored: c.PassesDown || IgnoresStopSignal(s.Processes, processes, c.StopSignal),
	}
	if s.LastCall > 0 && len(processes) > 1 {
		call := max(min(grace, time.Until(s.LastCallBy)), 0)
		signal.LastCallAt = now.Add(call)
		signal.KillAt = max(signal.KillAt, now.Add(min(call+s.LastCall, time.Until(s.Deadline)).Round(time.Second)))
	}
	return signal
}

// IgnoresStopSignal reports whether it is certain that the first of a container's
// processes would not react to its stop signal, which is zero if it is not known.
func IgnoresStopSignal(all Processes, container []Process, signal syscall.Signal) bool {
	return len(container) > 0 && signal != 0 && all.Disposition(container[0].PID, signal) == Dropped
}

// passDown gives a stop signal that the first process has ignored to those that it was meant for. It does so once.
func (s Stopper) passDown(c journal.Container) {
	hasOthers := c.Signal.LastCallAt != 0
	othersHeard := c.PassedDown != 0 || c.LastCall != 0
	if c.Signal.Ignored && hasOthers && !othersHeard {
		s.signalChosen(c, c.StopSignal, tree.heirs, func(c *journal.Container) { c.PassedDown = s.Journal.Now() })
	}
}

// makeLastCall reports false if there is no process to make it to.
func (s Stopper) makeLastCall(c journal.Container) bool {
	return s.signalChosen(c, syscall.SIGTERM, tree.others, func(c *journal.Container) { c.LastCall = s.Journal.Now() })
}

func (s Stopper) signalChosen(
	c journal.Container, signal syscall.Signal, choose func(tree) []Process, record func(*journal.Container),
) bool {
	processes := s.Processes.Of(c.ID)
	if len(processes) < 2 {
		return false
	}
	handles := func(pid int) bool { return s.Processes.Disposition(pid, signal) == Handled }
	chosen := choose(tree{processes: processes, job: c.RunsToCompletion, handles: handles})
	if len(chosen) > 0 {
		s.Journal.RecordContainer(c.ID, record)
		s.Journal.Flush()
	}
	for _, process := range chosen {
		s.Processes.Signal(c.ID, process.PID, signal)
	}
	return len(chosen) > 0
}

// LearnStopSignal keeps a container's stop signal in the journal, for the case that the runtime dies.
func LearnStopSignal(ctx context.Context, r *Runtime, j *journal.Journal, c journal.Container, current *runtimeapi.ContainerStatus) {
	if c.StopSignal != 0 || current == nil {
		return
	}
	ctx, cancel := r.whileAlive(ctx)
	defer cancel()
	ctx, cancel = context.WithTimeout(ctx, Silence)
	defer cancel()
	signal := StopSignal(ctx, r, current)
	j.Change(func(s *journal.State) {
		if known := s.Container(c.ID); known != nil {
			known.StopSignal = cmp.Or(signal, known.StopSignal)
		}
	})
	j.WriteNow()
}

// StopSignal returns the signal that the runtime stops a container with, or zero if
// it will not say. CRI-O, and containerd before 2.1, name it only in the image.
func StopSignal(ctx context.Context, runtime CRI, container *runtimeapi.ContainerStatus) syscall.Signal {
	name := strings.NewReplacer("PLUS", "+", "MINUS", "-", "SIGNAL_", "").Replace(container.GetStopSignal().String())
	if container.GetStopSignal() == 0 {
		image := &runtimeapi.ImageSpec{Image: container.GetImageRef()}
		reply, _ := runtime.ImageStatus(ctx, &runtimeapi.ImageStatusRequest{Image: image, Verbose: true})
		var info struct {
			ImageSpec struct{ Config struct{ StopSignal string } }
		}
		if json.Unmarshal([]byte(reply.GetInfo()["info"]), &info) != nil {
			return 0
		}
		name = info.ImageSpec.Config.StopSignal
		if name == "" {
			return syscall.SIGTERM
		}
	}
	parsed, err := signal.ParseSignal(name)
	if err != nil {
		return 0
	}
	return parsed
}
