package drain

import (
	"context"
	"slices"
	"sync"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/internal/drain/report"
	"gracebridge/internal/drain/volume"
)

// Volumes are the node's mounts.
type Volumes interface {
	// Unused are the mounts that no remaining pod uses, by file system, in the order to unmount.
	Unused(remaining map[string]bool) ([][]volume.Mount, error)
	// Users are the UIDs of the pods that have such a mount.
	Users() (map[string]bool, error)
	// Release flushes and unmounts. It returns when ctx is done, even if that hangs.
	Release(ctx context.Context, mount volume.Mount) error
}

// releaseVolumes frees what the remaining pods do not use, while any of them
// that serve storage still run.
func (p *phaseRun) releaseVolumes(ctx context.Context, pods []Pod) {
	remaining := map[string]bool{}
	for _, pod := range pods {
		// A container that would not die keeps a mount of its own, and has most
		// likely hung on the very one that the report should name.
		if !p.due(pod) {
			remaining[pod.GetMetadata().GetUid()] = true
		}
	}
	// A pod that was started again, and that we have left alone, needs its volumes too.
	for _, pod := range p.listed {
		if slices.ContainsFunc(pod.Running(), func(c *runtimeapi.Container) bool { return p.claimed[c.GetId()] == nil }) {
			remaining[pod.GetMetadata().GetUid()] = true
		}
	}
	filesystems, err := p.Volumes.Unused(remaining)
	if err != nil {
		p.Ledger.Note("Cannot look for volumes: " + err.Error())
	}
	// Unflushed data is lost when its server stops, so this may borrow from later phases.
	available := max(time.Until(p.deadline), time.Until(p.Ledger.budgetEnd())/2, p.overtime())
	ctx, cancel := context.WithTimeout(ctx, min(p.VolumeTimeout, available))
	defer cancel()

	var work sync.WaitGroup
	for _, mounts := range filesystems {
		work.Go(func() { p.releaseFilesystem(ctx, mounts) })
	}
	work.Wait()
}

func (p *phaseRun) releaseFilesystem(ctx context.Context, mounts []volume.Mount) {
	for _, mount := range mounts {
		record := p.Ledger.beginVolume(mount)
		// What hung once would hang again, and so would the file system's other mounts.
		if record.Outcome == report.TimedOut {
			return
		}
		err := p.Volumes.Release(ctx, mount)
		p.Ledger.update(func(*report.Report) {
			switch {
			case err == nil:
				record.Outcome, record.Error = report.Succeeded, ""
			case ctx.Err() != nil:
				record.Outcome, record.Error = report.TimedOut, "the mount hung"
			default:
				record.Outcome, record.Error = report.Failed, err.Error()
			}
		})
		if ctx.Err() != nil {
			return
		}
	}
}
