package volume

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// These are the hidden commands of ours that call Unmount and Flush.
const (
	UnmountVerb = "unmount-volume"
	FlushVerb   = "flush-volume"
)

// Host is the mount namespace that we run in.
type Host struct {
	KubeletRoot string
	// BeforeUnmount is called before each unmount, which its error prevents.
	BeforeUnmount func() error
}

// Unused picks the mounts below kubelet's root that no remaining pod uses, by
// pod UID. It groups them by file system, each group in the order to unmount.
func (h Host) Unused(remaining map[string]bool) ([][]Mount, error) {
	// Reading the table touches no mount, so a hung one cannot hold it up.
	table, err := mountinfo.GetMounts(nil)
	return unused(table, resolve(h.KubeletRoot), remaining), err
}

// Users returns the UIDs of the pods that have a network or block volume. It works from any mount namespace.
func (h Host) Users() (map[string]bool, error) {
	file, err := os.Open("/proc/1/mountinfo")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	table, err := mountinfo.GetMountsFromReader(file, nil)
	return users(table, resolve(h.KubeletRoot)), err
}

// Release flushes and unmounts.
func (h Host) Release(ctx context.Context, mount Mount) error {
	if err := h.BeforeUnmount(); err != nil {
		return err
	}
	return inChild(ctx, UnmountVerb, mount)
}

// Flush leaves the volume mounted.
func (Host) Flush(ctx context.Context, mount Mount) error { return inChild(ctx, FlushVerb, mount) }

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

// Flush writes out the file system that is mounted at path.
func Flush(path string) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	switch {
	case err == nil:
		return os.NewSyscallError("flush", errors.Join(unix.Syncfs(fd), unix.Close(fd)))
	// A server that squashes root may refuse the open. A subPath may be a socket, which
	// cannot be opened. The volume's driver may have unmounted it first.
	case errors.Is(err, os.ErrPermission) || errors.Is(err, unix.ENXIO) || !mounted(path):
		return nil
	default:
		return os.NewSyscallError("flush", err)
	}
}

// Unmount is neither forced nor lazy: either could lose data that systemd's own
// attempt, later in the shutdown, may still write.
func Unmount(path string) error {
	// An unmount flushes only if it is the file system's last.
	flushErr := Flush(path)
	// A failing server can give the same error as a mount that has gone, so look at the mount table.
	if err := unix.Unmount(path, unix.UMOUNT_NOFOLLOW); err != nil && mounted(path) {
		return errors.Join(flushErr, os.NewSyscallError("unmount", err))
	}
	return flushErr
}

// mounted reports true if the path is a mount point, or if the table cannot be read.
func mounted(path string) bool {
	found, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(path))
	return err != nil || len(found) > 0
}
