package drain

import (
	"context"
	"slices"
	"sync"
	"time"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/drain/volume"
	"gracebridge/internal/report"
)

// Volumes are the network and block mounts of the node's pods.
type Volumes interface {
	// Unused returns the mounts that none of these pods uses, by UID. They are
	// grouped by file system, and each group is in the order to unmount.
	Unused(users map[string]bool) ([][]volume.Mount, error)
	// Users returns the UIDs of the pods that have such a mount.
	Users() (map[string]bool, error)
	// Release flushes and unmounts. It returns when ctx is done, even if that hangs.
	Release(ctx context.Context, mount volume.Mount) error
	// Flush is Release without the unmount.
	Flush(ctx context.Context, mount volume.Mount) error
	// FlushAll writes out every file system of the node, its own disks too.
	FlushAll(ctx context.Context) error
}

// releaser unmounts the volumes of stopped pods, while the pods that serve them still run.
type releaser struct {
	volumes Volumes
	kubelet Kubelet
	timeout time.Duration
	journal *journal.Journal
}

// release unmounts what the users do not need. It takes the deadline and the overtime
// of the phase that has just ended.
func (r releaser) release(ctx context.Context, users map[string]bool, deadline time.Time, overtime time.Duration) {
	filesystems, err := r.volumes.Unused(users)
	if err != nil {
		r.journal.Note("Cannot look for volumes: " + err.Error())
		return
	}
	hung := r.reconcile()
	// Kubelet would start a pod on the bare directory, and what the pod wrote there would be lost.
	leaveMounted := len(filesystems) > 0 && r.kubelet.CanStartPods(ctx)
	if leaveMounted {
		r.journal.Note("Kubelet is still running and can start pods again, so their volumes are flushed and left mounted")
		filesystems = r.unflushed(filesystems)
	}

	// Unflushed data is lost when its server stops, so this may delay the later phases.
	available := max(time.Until(deadline), r.journal.Serving().BudgetEnd().Sub(r.journal.Now())/2, overtime)
	within, cancel := context.WithTimeout(ctx, min(r.timeout, available))
	defer cancel()
	var work sync.WaitGroup
	for _, mounts := range filesystems {
		// What hung once would hang again, and so would the file system's other mounts.
		if !slices.ContainsFunc(mounts, func(m volume.Mount) bool { return hung[m.Path] }) {
			work.Go(func() { r.releaseFilesystem(ctx, within, mounts, leaveMounted) })
		}
	}
	work.Wait()
}

// flushAll is for a power cut, which no shutdown may come before to do the same.
func (r releaser) flushAll(ctx context.Context, timeout time.Duration) {
	within, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch err := r.volumes.FlushAll(within); {
	case err == nil || ctx.Err() != nil:
	case within.Err() != nil:
		r.journal.Note("Flushing the node's file systems took longer than " + timeout.String())
	default:
		r.journal.Note("Cannot flush the node's file systems: " + err.Error())
	}
}

// unflushed leaves out the mounts that an earlier phase has flushed. Their server may have stopped since.
func (r releaser) unflushed(filesystems [][]volume.Mount) [][]volume.Mount {
	flushed := map[string]bool{}
	for _, v := range r.journal.State().Volumes {
		flushed[v.Path] = v.LeftMounted && v.Outcome != report.Running
	}
	for i, mounts := range filesystems {
		filesystems[i] = slices.DeleteFunc(mounts, func(m volume.Mount) bool { return flushed[m.Path] })
	}
	return filesystems
}

// reconcile records as released each mount that has gone with nobody watching, as when
// the drain was killed during the unmount. It returns the paths of those that have hung.
func (r releaser) reconcile() (hung map[string]bool) {
	hung = map[string]bool{}
	unreleased := slices.DeleteFunc(r.journal.State().Volumes, func(v report.Volume) bool { return v.Outcome == report.Succeeded })
	if len(unreleased) == 0 {
		return hung
	}
	all, err := r.volumes.Unused(nil)
	mounted := slices.Concat(all...)
	for _, v := range unreleased {
		hung[v.Path] = v.Outcome == report.TimedOut
		if v.Outcome == report.Running && err == nil && !slices.Contains(mounted, volume.Mount{Path: v.Path, Type: v.Type}) {
			r.journal.SetVolume(report.Volume{Path: v.Path, Type: v.Type, Outcome: report.Succeeded})
		}
	}
	return hung
}

func (r releaser) releaseFilesystem(ctx, within context.Context, mounts []volume.Mount, leaveMounted bool) {
	release := r.volumes.Release
	if leaveMounted {
		release = r.volumes.Flush
	}
	for _, mount := range mounts {
		if within.Err() != nil {
			return
		}
		record := report.Volume{Path: mount.Path, Type: mount.Type, Outcome: report.Running, LeftMounted: leaveMounted}
		r.journal.SetVolume(record)
		switch err := release(within, mount); {
		case err == nil:
			record.Outcome = report.Succeeded
		case ctx.Err() != nil:
			// The drain was told to stop, which says nothing of the mount. The next process tries again.
			return
		case within.Err() != nil:
			record.Outcome, record.Error = report.TimedOut, "the mount hung"
		default:
			record.Outcome, record.Error = report.Failed, err.Error()
		}
		r.journal.SetVolume(record)
	}
}
