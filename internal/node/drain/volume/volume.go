// Package volume finds the volumes that kubelet has set up for the node's pods, and undoes
// that without kubelet. It leaves kubelet's own files alone, so kubelet can clean up after it.
package volume

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// Volume is one pod's use of a volume that is on a network or a block device, or that a CSI driver provides.
type Volume struct {
	// PodUID is empty for a volume that is staged, and that no pod has any more.
	PodUID, Name string
	// ID is the same for every pod that has the volume. It is empty for a kind that is not attached to a node.
	ID string
	// Driver and Handle are set for a CSI volume. Inline is set if that is written in its pod, and ends with it.
	Driver, Handle string
	Inline         bool
	// Own are the pod's mounts, and Shared those of the whole node. Each is in the order to release.
	Own, Shared []Mount
}

// Mount is a path at which a volume was set up.
type Mount struct {
	Path string
	// Type is that of the file system, or empty if nothing is mounted there now.
	Type string
	// Storage is set if that is a network or a block device, and not memory or kubelet's own disk.
	Storage bool
	// Call is the driver's call that undoes it, or empty if kubelet made the mount itself.
	Call Call
}

// Call is a method of a CSI driver.
type Call string

// The calls.
const (
	Unpublish Call = "NodeUnpublishVolume"
	Unstage   Call = "NodeUnstageVolume"
)

// blockType stands for the type of a raw block volume, which has no file system.
const blockType = "block"

var (
	networkTypes = []string{"nfs", "nfs4", "cifs", "smb3", "ceph", "glusterfs", "lustre", "gpfs", "beegfs", "wekafs", "virtiofs", "9p", "fuse"}
	// attachable are the kinds that Kubernetes attaches without a CSI driver.
	attachable = []string{"iscsi", "fc"}
)

// layout is kubelet's root directory, as the mount table shows it.
type layout struct {
	root string
	// mounts are those below root, each before the one that it is on. Their paths begin with root, even if that is a link.
	mounts []tableEntry
}

type tableEntry struct {
	Mount
	device string
}

func newLayout(root string, table []*mountinfo.Info) layout {
	resolved := resolve(root)
	// A subPath of an emptyDir or a ConfigMap is on kubelet's own disk.
	own := &mountinfo.Info{}
	for _, m := range table {
		if within(m.Mountpoint, filepath.Join(resolved, "pods")) && len(m.Mountpoint) >= len(own.Mountpoint) {
			own = m
		}
	}
	l := layout{root: filepath.Clean(root)}
	for _, m := range slices.Backward(table) {
		rest, below := strings.CutPrefix(m.Mountpoint, resolved+"/")
		if !below {
			continue
		}
		kind, _, _ := strings.Cut(m.FSType, ".")
		mount := Mount{Path: filepath.Join(l.root, rest), Type: m.FSType}
		mount.Storage = deviceOf(m) != deviceOf(own) && (slices.Contains(networkTypes, kind) || strings.HasPrefix(m.Source, "/dev/"))
		if strings.HasPrefix(rest, "plugins/") && strings.Contains(rest, "/volumeDevices/") {
			mount.Type, mount.Storage = blockType, true
		}
		l.mounts = append(l.mounts, tableEntry{mount, deviceOf(m)})
	}
	return l
}

func deviceOf(m *mountinfo.Info) string { return fmt.Sprintf("%d:%d", m.Major, m.Minor) }

// volumes returns those of every pod, by pod and name.
func (l layout) volumes() []Volume {
	found := map[string]*Volume{}
	volumeOf := func(uid, name string) *Volume {
		found[uid+" "+name] = cmp.Or(found[uid+" "+name], &Volume{PodUID: uid, Name: name})
		return found[uid+" "+name]
	}
	for _, v := range slices.Concat(l.csiFileSystems(), l.csiBlockVolumes()) {
		*volumeOf(v.PodUID, v.Name) = v
	}
	isCSI := func(uid, name string) bool { return cmp.Or(found[uid+" "+name], &Volume{}).Driver != "" }
	subPaths := map[*Volume][]Mount{}
	for _, m := range l.mounts {
		switch parts := l.split(m.Path); {
		case len(parts) < 5:
		case parts[0] == "pods" && parts[2] == "volume-subpaths" && (m.Storage || isCSI(parts[1], parts[3])):
			v := volumeOf(parts[1], parts[3])
			subPaths[v] = append(subPaths[v], m.Mount)
		case parts[0] == "pods" && parts[2] == "volumes" && m.Storage && !isCSI(parts[1], parts[4]):
			v, kind := volumeOf(parts[1], parts[4]), strings.TrimPrefix(parts[3], "kubernetes.io~")
			v.Own = append(v.Own, m.Mount)
			if slices.Contains(attachable, kind) {
				v.ID, v.Shared = kind+" "+m.device, l.globalMounts(kind, m.device)
			}
		case m.Type == blockType && slices.Contains(attachable, parts[2]):
			// Kubelet maps the device once for each pod, to a file that has the pod's UID as its name.
			uid := filepath.Base(m.Path)
			v := volumeOf(uid, cmp.Or(l.blockVolumeName(uid, parts[2], m.Path), m.Path))
			v.ID, v.Own = filepath.Dir(m.Path), append(v.Own, m.Mount)
		}
	}
	var all []Volume
	for _, key := range slices.Sorted(maps.Keys(found)) {
		v := *found[key]
		v.Own = slices.Concat(subPaths[found[key]], v.Own)
		all = append(all, v)
	}
	return all
}

// globalMounts returns kubelet's own mounts of a disk, which it binds the pods' mounts to.
func (l layout) globalMounts(kind, device string) (mounts []Mount) {
	for _, m := range l.mounts {
		if within(filepath.Join(l.root, "plugins/kubernetes.io", kind), m.Path) && m.device == device {
			mounts = append(mounts, m.Mount)
		}
	}
	return mounts
}

// blockVolumeName finds the pod's link to the device that is mapped at that file.
func (l layout) blockVolumeName(uid, kind, mapFile string) string {
	for _, link := range l.glob("pods", uid, "volumeDevices", "kubernetes.io~"+kind, "*") {
		if sameFile(link, mapFile) {
			return filepath.Base(link)
		}
	}
	return ""
}

// mount counts what is mounted below the path too, as some drivers stage a volume there.
func (l layout) mount(path string, call Call) Mount {
	mount := Mount{Path: path, Call: call}
	if i := slices.IndexFunc(l.mounts, func(m tableEntry) bool { return within(path, m.Path) }); i >= 0 {
		mount.Type, mount.Storage = l.mounts[i].Type, l.mounts[i].Storage
	}
	return mount
}

// split returns the parts of a path below the root.
func (l layout) split(path string) []string {
	return strings.Split(strings.TrimPrefix(path, l.root+"/"), "/")
}

func (l layout) glob(parts ...string) []string {
	// The pattern is our own, so it is well formed.
	matches, _ := fs.Glob(os.DirFS(l.root), filepath.Join(parts...))
	for i, match := range matches {
		matches[i] = filepath.Join(l.root, match)
	}
	return matches
}

func sameFile(a, b string) bool {
	x, errA := os.Stat(a)
	y, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(x, y)
}

// within reports whether path is dir, or below it.
func within(dir, path string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// resolve follows links, as the mount table has none.
func resolve(dir string) string {
	resolved, _ := filepath.EvalSymlinks(dir)
	return cmp.Or(resolved, dir)
}
