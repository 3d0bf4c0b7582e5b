package volume

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
)

// These are the hidden commands of ours that call Unmount and Flush.
const (
	UnmountVerb = "unmount-volume"
	FlushVerb   = "flush-volume"
)

// Host is the mount namespace that we run in.
type Host struct{ KubeletRoot string }

// List returns the volumes of every pod. It touches no mount, so a hung one cannot hold it up.
func (h Host) List() ([]Volume, error) {
	table, err := mountinfo.GetMounts(nil)
	return newLayout(h.KubeletRoot, table).volumes(), err
}

// Users returns the UIDs of the pods that have a network or block volume. It works from any mount namespace.
func (h Host) Users() (map[string]bool, error) {
	file, err := os.Open("/proc/1/mountinfo")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	table, err := mountinfo.GetMountsFromReader(file, nil)
	uids := map[string]bool{}
	for _, v := range newLayout(h.KubeletRoot, table).volumes() {
		if slices.ContainsFunc(v.Own, func(m Mount) bool { return m.Storage }) {
			uids[v.PodUID] = true
		}
	}
	return uids, err
}

// IsEmpty reports whether it is certain that a pod's emptyDir volume holds no file. Folders, links and sockets are no data.
func (h Host) IsEmpty(podUID, emptyDir string) bool {
	entries := 0
	return filepath.WalkDir(filepath.Join(h.KubeletRoot, "pods", podUID, "volumes/kubernetes.io~empty-dir", emptyDir), func(_ string, entry fs.DirEntry, err error) error {
		// The limit keeps a pod from holding up the drain with a maze of folders.
		entries++
		if err == nil && (entry.Type().IsRegular() || entries > 1000) {
			return fs.ErrExist
		}
		return err
	}) == nil
}

// Flush leaves the volume mounted.
func (Host) Flush(ctx context.Context, mount Mount) error { return inChild(ctx, FlushVerb, mount) }

// Unmount does without the volume's driver.
func (Host) Unmount(ctx context.Context, mount Mount) error { return inChild(ctx, UnmountVerb, mount) }

// FlushAll runs the system's sync, which starts much faster than this program.
func (Host) FlushAll(ctx context.Context) error { return run(ctx, exec.CommandContext(ctx, "sync")) }

// inChild works in another process. A thread that is stuck on a dead server cannot
// be killed, and would keep this process from ever exiting.
func inChild(ctx context.Context, verb string, mount Mount) error {
	child := exec.CommandContext(ctx, "/proc/self/exe", verb, mount.Path)
	child.Args[0] = os.Args[0]
	return run(ctx, child)
}

// run does not wait for a child that outlives its kill.
func run(ctx context.Context, child *exec.Cmd) error {
	result := make(chan error, 1)
	go func() {
		out, err := child.CombinedOutput()
		if err != nil && len(out) > 0 {
			err = errors.New(string(bytes.TrimSpace(out)))
		}
		result <- err
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
