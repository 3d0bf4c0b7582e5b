package volume

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// UnmountVerb is the hidden command of ours that calls Unmount.
const UnmountVerb = "unmount-volume"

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

// Release flushes and unmounts in another process. A thread that is stuck on a
// dead server cannot be killed, and would keep this process from ever exiting.
func (h Host) Release(ctx context.Context, mount Mount) error {
	if err := h.BeforeUnmount(); err != nil {
		return err
	}
	child := exec.CommandContext(ctx, "/proc/self/exe", UnmountVerb, mount.Path)
	child.Args[0] = os.Args[0]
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

// Unmount is neither forced nor lazy: either could lose data that systemd's own
// attempt, later in the shutdown, may still write.
func Unmount(path string) error {
	// An unmount flushes only if it is the file system's last.
	var flushErr error
	fd, openErr := unix.Open(path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if openErr == nil {
		flushErr = errors.Join(unix.Syncfs(fd), unix.Close(fd))
	}
	// A server that squashes root may refuse the open, and still take the unmount.
	// A subPath may be a socket, which cannot be opened.
	if errors.Is(openErr, os.ErrPermission) || errors.Is(openErr, unix.ENXIO) {
		openErr = nil
	}
	unmountErr := unix.Unmount(path, unix.UMOUNT_NOFOLLOW)
	// The volume's driver may have unmounted it first. A failing server can give the
	// same error, so look at the mount table.
	if unmountErr != nil && !mounted(path) {
		openErr, unmountErr = nil, nil
	}
	return errors.Join(os.NewSyscallError("flush", cmp.Or(openErr, flushErr)), os.NewSyscallError("unmount", unmountErr))
}

// mounted reports true if the path is a mount point, or if the table cannot be read.
func mounted(path string) bool {
	found, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(path))
	return err != nil || len(found) > 0
}
