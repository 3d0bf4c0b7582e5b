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
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"gracebridge/internal/config"
	"gracebridge/internal/wait"
)

// These are the hidden commands of ours that call Unmount and Flush.
const (
	UnmountVerb = "unmount-volume"
	FlushVerb   = "flush-volume"
)

// Host is the mount namespace that we run in.
type Host struct{ KubeletRoot string }

// HostOf returns the host whose kubelet the configuration describes.
func HostOf(paths config.Paths, c config.Config) Host {
	return Host{KubeletRoot: paths.Host(string(c.Machine().KubeletRootDir))}
}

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
	dir := filepath.Join(h.KubeletRoot, "pods", podUID, "volumes/kubernetes.io~empty-dir", emptyDir)
	return filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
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
	return wait.Call(ctx, func() error {
		out, err := child.CombinedOutput()
		if err != nil && len(out) > 0 {
			return errors.New(string(bytes.TrimSpace(out)))
		}
		return err
	})
}

// loopRelease is how long the kernel may keep a detached loop device's file open, as it does while udev reads the device.
const loopRelease = 5 * time.Second

// mountsAt returns the mount points at or below a path, each before the one that it is on.
// Reading the table touches no mount, so a hung one cannot hold it up.
func mountsAt(path string) (points []string, _ error) {
	found, err := mountinfo.GetMounts(mountinfo.PrefixFilter(filepath.Join(resolve(filepath.Dir(path)), filepath.Base(path))))
	for _, m := range slices.Backward(found) {
		points = append(points, m.Mountpoint)
	}
	return points, err
}

func eachMount(path string, do func(point string) error) error {
	points, err := mountsAt(path)
	for _, point := range points {
		err = errors.Join(err, do(point))
	}
	return err
}

// Flush writes out what is mounted at or below path.
func Flush(path string) error { return eachMount(path, flush) }

// Unmount unmounts what is mounted at or below path. It is neither forced nor lazy: either
// could lose data that systemd's own attempt, later in the shutdown, may still write.
func Unmount(path string) error { return eachMount(path, unmount) }

func flush(point string) error {
	fd, err := unix.Open(point, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	// A server that squashes root may refuse the open. A subPath may be a socket, which
	// cannot be opened. A FUSE server that has exited takes no more data.
	nothingToFlush := errors.Is(err, os.ErrPermission) || errors.Is(err, unix.ENXIO) || errors.Is(err, unix.ENOTCONN)
	// The volume's driver may have unmounted it first.
	if nothingToFlush || err != nil && !mounted(point) {
		return nil
	} else if err != nil {
		return os.NewSyscallError("flush", err)
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFBLK {
		return os.NewSyscallError("flush", unix.Fsync(fd))
	}
	return os.NewSyscallError("flush", unix.Syncfs(fd))
}

func unmount(point string) error {
	detached, err := detachLoops(point)
	if err != nil {
		return err
	}
	err = unix.Unmount(point, unix.UMOUNT_NOFOLLOW)
	for began := time.Now(); detached && errors.Is(err, unix.EBUSY) && time.Since(began) < loopRelease; {
		time.Sleep(100 * time.Millisecond)
		err = unix.Unmount(point, unix.UMOUNT_NOFOLLOW)
	}
	// A failing server can give the same error as a mount that has gone, so look at the mount table.
	if err != nil && mounted(point) {
		return os.NewSyscallError("unmount", err)
	}
	return nil
}

// detachLoops lets go of the loop device with which kubelet keeps a raw block volume open.
func detachLoops(point string) (detached bool, _ error) {
	files, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, file := range files {
		if backing, _ := os.ReadFile(file); strings.TrimSuffix(string(backing), "\n") != point {
			continue
		}
		loop, err := os.Open(filepath.Join("/dev", filepath.Base(filepath.Dir(filepath.Dir(file)))))
		if err != nil {
			return false, err
		}
		if err := errors.Join(unix.IoctlSetInt(int(loop.Fd()), unix.LOOP_CLR_FD, 0), loop.Close()); err != nil {
			return false, os.NewSyscallError("detach "+loop.Name(), err)
		}
		detached = true
	}
	return detached, nil
}

// mounted reports true if the path is a mount point, or if the table cannot be read.
func mounted(point string) bool {
	found, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(point))
	return err != nil || len(found) > 0
}
