package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/volume"
	"gracebridge/internal/report"
)

// Volumes are those of the node's pods. Each method that takes a context returns when that is done, even if the volume hangs.
type Volumes interface {
	List() ([]volume.Volume, error)
	IsEmpty(podUID, emptyDir string) bool
	Flush(ctx context.Context, mount volume.Mount) error
	// CallDriver has a CSI driver undo a mount. Unmount does without the driver.
	CallDriver(ctx context.Context, v volume.Volume, mount volume.Mount) error
	Unmount(ctx context.Context, mount volume.Mount) error
	// FlushAll writes out every file system of the node, its own disks too.
	FlushAll(ctx context.Context) error
}

var errHung = errors.New("it hung")

// releaser releases the volumes of stopped pods, while the pods that serve them still run.
type releaser struct {
	Drain
	// free tells the cluster of the volumes that the journal has as released.
	free func()
	// turns has a channel for each volume's ID, which is full while a pod's goroutine is deciding about it.
	turns sync.Map
}

func (r *releaser) record(mount report.Volume) {
	r.Journal.Record(func(s *journal.State) { s.SetVolume(mount) })
}

func (r *releaser) list() ([]volume.Volume, bool) {
	all, err := r.Volumes.List()
	if err != nil {
		r.Journal.Note("Cannot look for volumes: " + err.Error())
	}
	return all, err == nil
}

// users returns the UIDs of the pods that have a network, block or CSI volume.
func (r *releaser) users() map[string]bool {
	all, _ := r.list()
	uids := map[string]bool{}
	for _, v := range all {
		uids[v.PodUID] = true
	}
	return uids
}

// releasePod reports whether all that the pod has written is safe, so that another pod may take its place.
func (r *releaser) releasePod(ctx context.Context, uid string, deleted bool) bool {
	all, listed := r.list()
	own := slices.DeleteFunc(all, func(v volume.Volume) bool { return v.PodUID != uid })
	return listed && len(r.releaseAll(ctx, own, deleted)) == 0
}

// releaseIdle releases the volumes that belong to no pod in the journal. It returns the UIDs of the pods whose data is not safe.
func (r *releaser) releaseIdle(ctx context.Context) (held []string) {
	all, _ := r.list()
	idle := slices.DeleteFunc(all, func(v volume.Volume) bool { return r.Journal.Pod(v.PodUID).UID != "" })
	return r.releaseAll(ctx, idle, false)
}

// reconcile catches up with an earlier process that died. An unmount outlives the process that began it.
func (r *releaser) reconcile() {
	state := r.Journal.State()
	all, ok := r.list()
	listed := map[string]bool{}
	for _, v := range all {
		for _, mount := range slices.Concat(v.Own, v.Shared) {
			listed[mount.Path] = true
		}
	}
	for _, record := range state.Volumes {
		if record.Outcome == report.Running && ok && !listed[record.Path] {
			r.record(report.Volume{Path: record.Path, Type: record.Type, Outcome: report.Succeeded})
		}
	}
	if slices.ContainsFunc(state.Attachments, func(a journal.Attachment) bool { return a.Released && a.Free == 0 }) {
		r.free()
	}
}

// releaseAll works on the volumes side by side, and returns the UIDs of the pods whose data is not safe.
func (r *releaser) releaseAll(ctx context.Context, volumes []volume.Volume, deleted bool) (held []string) {
	var work sync.WaitGroup
	safe := make([]bool, len(volumes))
	for i, v := range volumes {
		// Unpublishing deletes an inline volume, and a pod that comes back must find it as it was.
		if v.Inline && !deleted {
			v.Driver, v.Own = "", slices.DeleteFunc(v.Own, func(m volume.Mount) bool { return !m.Storage })
		}
		work.Go(func() { safe[i] = r.release(ctx, v) })
	}
	work.Wait()
	for i, v := range volumes {
		if !safe[i] {
			held = append(held, v.PodUID)
		}
	}
	return held
}

// release undoes one pod's use of a volume. After the last pod it undoes the node's too, and frees the volume.
func (r *releaser) release(ctx context.Context, v volume.Volume) (safe bool) {
	if v.ID != "" {
		r.Journal.Change(func(s *journal.State) {
			attachment := s.Attachment(v.PodUID, v.Name)
			attachment.ID, attachment.CSI = v.ID, v.Driver != ""
		})
	}
	if !r.undoAll(ctx, v, v.Own) {
		return false
	}
	if v.ID == "" {
		return true
	}

	// Two pods may each find that they were the last.
	defer r.lock(v.ID)()
	all, listed := r.list()
	var uses []volume.Mount
	for _, other := range all {
		if other.ID == v.ID {
			uses, v.Shared = append(uses, other.Own...), other.Shared
		}
	}
	if !listed || !r.unmounted(uses) {
		return true
	}
	// A driver must not be asked to unstage a volume that it still has as published.
	confirmed := r.confirmed(uses)
	if !confirmed {
		v.Driver = ""
	}
	if r.undoAll(ctx, v, v.Shared) && confirmed && r.confirmed(v.Shared) {
		r.Journal.Change(func(s *journal.State) {
			for i, a := range s.Attachments {
				s.Attachments[i].Released = a.Released || a.ID == v.ID
			}
		})
		// An unmounted iSCSI or Fibre Channel volume leaves no trace for a later process to find.
		r.Journal.Flush()
		r.free()
	}
	return true
}

func (r *releaser) lock(id string) (unlock func()) {
	stored, _ := r.turns.LoadOrStore(id, make(chan struct{}, 1))
	turn := stored.(chan struct{})
	turn <- struct{}{}
	return func() { <-turn }
}

// unmounted reports whether none of these mounts is in place, and the drain has seen to each that a driver made.
func (r *releaser) unmounted(mounts []volume.Mount) bool {
	return !slices.ContainsFunc(mounts, func(m volume.Mount) bool {
		return m.Type != "" || m.Call != "" && !wasUndone(r.Journal.Volume(m.Path))
	})
}

func wasUndone(record report.Volume) bool {
	return record.Outcome == report.Succeeded && !record.LeftMounted
}

// confirmed reports whether the drain has undone these mounts, each in the way that kubelet would have.
func (r *releaser) confirmed(mounts []volume.Mount) bool {
	return !slices.ContainsFunc(mounts, func(m volume.Mount) bool {
		record := r.Journal.Volume(m.Path)
		return record.LeftMounted || m.Call != "" && record.Driver == ""
	})
}

// undoAll reports whether every mount was flushed, and undone if it could be.
func (r *releaser) undoAll(ctx context.Context, v volume.Volume, mounts []volume.Mount) bool {
	for _, mount := range mounts {
		// If one mount has hung, so would the others.
		if ctx.Err() != nil || r.undo(ctx, v, mount) != report.Succeeded {
			return false
		}
	}
	return true
}

// undo flushes a mount, and has its driver undo it. If the driver fails, it unmounts it itself.
func (r *releaser) undo(ctx context.Context, v volume.Volume, mount volume.Mount) report.Outcome {
	byDriver, earlier := v.Driver != "" && mount.Call != "", r.Journal.Volume(mount.Path)
	gone := mount.Type == "" && (!byDriver || wasUndone(earlier))
	switch {
	case gone && earlier.Outcome != report.Running:
		return report.Succeeded
	// The server of a mount that an earlier request only flushed may have stopped since.
	case earlier.Outcome == report.TimedOut, earlier.Outcome == report.Succeeded && earlier.LeftMounted && r.inUse(ctx, v):
		return earlier.Outcome
	}

	record := report.Volume{Path: mount.Path, Type: cmp.Or(mount.Type, earlier.Type, "csi"), Outcome: report.Running}
	r.record(record)
	// An unmount outlives a drain that is killed, and the next process must know to look for it.
	r.Journal.Flush()
	var err error
	if mount.Type != "" {
		err = r.timed(ctx, func(ctx context.Context) error { return r.Volumes.Flush(ctx, mount) })
	}
	record.LeftMounted = !errors.Is(err, errHung) && r.inUse(ctx, v)
	if err == nil && byDriver && !record.LeftMounted {
		failure := r.timed(ctx, func(ctx context.Context) error { return r.Volumes.CallDriver(ctx, v, mount) })
		if failure == nil {
			record.Driver = v.Driver
		} else {
			record.DriverError, record.LeftMounted = fmt.Sprintf("%.512s", failure), r.inUse(ctx, v)
		}
	}
	stillMounted := mount.Type != "" && record.Driver == ""
	if stillMounted && !record.LeftMounted && !errors.Is(err, errHung) {
		err = errors.Join(err, r.timed(ctx, func(ctx context.Context) error { return r.Volumes.Unmount(ctx, mount) }))
	}

	switch {
	case ctx.Err() != nil:
		// The drain was told to stop, which says nothing of the mount. The next process tries again.
		return report.Running
	case errors.Is(err, errHung):
		record.Outcome, record.Error = report.TimedOut, "the mount hung"
	case err != nil:
		record.Outcome, record.Error = report.Failed, err.Error()
	default:
		record.Outcome = report.Succeeded
	}
	r.record(record)
	return record.Outcome
}

// inUse reports whether a volume must stay mounted. A process that survived its kill still has it open. A running
// kubelet would start a pod on the bare directory, unlike one that starts later, which mounts the volume again first.
func (r *releaser) inUse(ctx context.Context, v volume.Volume) bool {
	if !r.Journal.Pod(v.PodUID).Exited() {
		return true
	}
	canStart := r.Kubelet.CanStartPods(ctx)
	if canStart && ctx.Err() == nil {
		r.Journal.Note("Kubelet is still running and can start pods again, so their volumes are flushed and left mounted")
	}
	return canStart
}

func (r *releaser) timed(ctx context.Context, work func(context.Context) error) error {
	within, cancel := context.WithTimeout(ctx, r.VolumeTimeout)
	defer cancel()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	err := work(within)
	if err != nil && within.Err() != nil {
		return errHung
	}
	return err
}

// flushAll is for a power cut, which no shutdown may come before to do the same.
func (r *releaser) flushAll(ctx context.Context, timeout time.Duration) {
	within, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch err := r.Volumes.FlushAll(within); {
	case err == nil || ctx.Err() != nil:
	case within.Err() != nil:
		r.Journal.Note("Flushing the node's file systems took longer than " + timeout.String())
	default:
		r.Journal.Note("Cannot flush the node's file systems: " + err.Error())
	}
}
