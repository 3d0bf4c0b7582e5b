package drain

import (
	"context"
	"time"

	"gracebridge/internal/drain/journal"
)

const (
	// kubeletPatience is how long kubelet may leave a question unanswered before it counts as hung.
	kubeletPatience = 15 * time.Second
	// kubeletStop is the time that a phase sets aside for stopping kubelet, or finding it hung.
	kubeletStop = kubeletPatience + 5*time.Second
	// kubeletCleanup allows for kubelet to stop a sandbox, and for its status update every 10 s.
	kubeletCleanup = 30 * time.Second
)

// Kubelet is the node's kubelet.
type Kubelet interface {
	// Answers reports whether its process responds before ctx is done.
	Answers(ctx context.Context) bool
	// Stop returns once it can no longer start pods again. On a node that is going down it may also leave
	// a kubelet running that shares the runtime's unit, or that will not stop.
	Stop(ctx context.Context) error
	// CanStartPods reports whether a kubelet that Stop has left running could start a container.
	CanStartPods(ctx context.Context) bool
	// VolumeFile returns a file that it has written for a pod, or nil. The path is below the pod's volumes.
	VolumeFile(uid, path string) []byte
}

// kubelet remembers what the drain has seen of Kubelet.
type kubelet struct {
	Kubelet
	journal *journal.Journal

	gone, toldToStop bool
}

// up asks, unless kubelet has failed to answer before. One that systemd has restarted
// is not trusted again, because it would run the hooks of terminating pods a second time.
func (k *kubelet) up(ctx context.Context) bool {
	if !k.gone {
		ctx, cancel := context.WithTimeout(ctx, k.journal.Serving().Patience(kubeletPatience))
		defer cancel()
		k.gone = !k.Answers(ctx)
	}
	return !k.gone
}

func (k *kubelet) stop(ctx context.Context) error {
	if err := k.Stop(ctx); err != nil {
		return err
	}
	if k.toldToStop, k.gone = true, false; !k.up(ctx) && ctx.Err() == nil {
		k.journal.KubeletHasStopped()
	}
	return nil
}
