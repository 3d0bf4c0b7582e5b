// Package volume finds the network and block volumes of stopped pods, and
// unmounts them. It never deletes anything.
package volume

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// Mount is a volume's mount on the host.
type Mount struct{ Path, Type string }

var networkTypes = []string{"nfs", "nfs4", "cifs", "smb3", "ceph", "glusterfs", "lustre", "gpfs", "beegfs", "wekafs", "virtiofs", "9p", "fuse"}

type device struct{ major, minor int }

// volumes leaves out of a mount table what is neither network nor block storage.
func volumes(table []*mountinfo.Info, root string) []*mountinfo.Info {
	// A subPath of an emptyDir or a ConfigMap is on kubelet's own disk.
	own := &mountinfo.Info{}
	for _, m := range table {
		if _, holds := below(m.Mountpoint, filepath.Join(root, "pods", "any")); holds && len(m.Mountpoint) >= len(own.Mountpoint) {
			own = m
		}
	}
	return slices.DeleteFunc(slices.Clone(table), func(m *mountinfo.Info) bool {
		kind, _, _ := strings.Cut(m.FSType, ".")
		return deviceOf(m) == deviceOf(own) || !slices.Contains(networkTypes, kind) && !strings.HasPrefix(m.Source, "/dev/")
	})
}

func deviceOf(m *mountinfo.Info) device { return device{m.Major, m.Minor} }

func users(table []*mountinfo.Info, root string) map[string]bool {
	uids := map[string]bool{}
	for _, m := range volumes(table, root) {
		if uid, _ := classify(root, m.Mountpoint); uid != "" {
			uids[uid] = true
		}
	}
	return uids
}

func unused(table []*mountinfo.Info, root string, remaining map[string]bool) [][]Mount {
	table = volumes(table, root)
	inUse := map[device]bool{}
	for _, m := range table {
		if uid, _ := classify(root, m.Mountpoint); remaining[uid] {
			inUse[deviceOf(m)] = true
		}
	}

	var order []device
	pods, staging := map[device][]Mount{}, map[device][]Mount{}
	// The table has a mount after the one that it is on.
	for _, m := range slices.Backward(table) {
		id := deviceOf(m)
		known := len(pods[id])+len(staging[id]) > 0
		switch uid, staged := classify(root, m.Mountpoint); {
		case uid != "" && !remaining[uid]:
			pods[id] = append(pods[id], Mount{m.Mountpoint, m.FSType})
		case staged && !inUse[id]:
			staging[id] = append(staging[id], Mount{m.Mountpoint, m.FSType})
		default:
			continue
		}
		if !known {
			order = append(order, id)
		}
	}
	groups := make([][]Mount, len(order))
	for i, id := range order {
		groups[i] = slices.Concat(pods[id], staging[id])
	}
	return groups
}

// classify gives the pod's UID for a pod's volume or subPath, and reports
// whether the path is a CSI driver's staging path.
func classify(root, path string) (uid string, staging bool) {
	parts, _ := below(root, path)
	switch {
	case len(parts) >= 5 && parts[0] == "pods" && (parts[2] == "volumes" || parts[2] == "volume-subpaths"):
		return parts[1], false
	case len(parts) >= 5 && slices.Equal(parts[:3], []string{"plugins", "kubernetes.io", "csi"}):
		return "", slices.Contains(parts[4:], "globalmount")
	}
	return "", false
}

func below(dir, path string) ([]string, bool) {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, "/")+"/")
	if !ok {
		return nil, false
	}
	return strings.Split(rest, "/"), true
}

// resolve follows links, as the mount table has none.
func resolve(dir string) string {
	resolved, _ := filepath.EvalSymlinks(dir)
	return cmp.Or(resolved, dir)
}
