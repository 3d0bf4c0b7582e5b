package pod

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"syscall"

	"gracebridge/internal/node/drain/journal"

	"github.com/moby/sys/signal"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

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
		reply, _ := runtime.ImageStatus(ctx, &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: container.GetImageRef()}, Verbose: true})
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
