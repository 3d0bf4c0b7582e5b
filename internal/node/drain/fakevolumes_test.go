package drain

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"gracebridge/internal/node/drain/volume"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/wait"
)

const fakeDriver = "disk.test"

func attachmentOf(name string) string { return kube.CSIAttachment(fakeDriver, name) }

// publish gives a pod a CSI volume.
func (n *fakeNode) publish(name, pod string) {
	n.csi[name], n.mounts["/"+name], n.mounts["/"+name+"/"+pod] = append(n.csi[name], pod), "staged", "published"
}

// List treats a mount that is not the CSI driver's as an NFS volume of the pod that it names.
func (n *fakeNode) List() (all []volume.Volume, _ error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	mount := func(path string, call volume.Call) []volume.Mount {
		if n.mounts[path] == "" {
			return []volume.Mount{{Path: path, Call: call}}
		}
		return []volume.Mount{{Path: path, Type: "ext4", Storage: true, Call: call}}
	}
	for _, path := range slices.Sorted(maps.Keys(n.mounts)) {
		if user := n.mounts[path]; user != "staged" && user != "published" {
			all = append(all, volume.Volume{PodUID: user, Name: path, Own: mount(path, "")})
		}
	}
	for name, pods := range n.csi {
		for _, pod := range pods {
			v := volume.Volume{PodUID: cmp.Or(n.refs[pod].UID, pod), Name: name, Driver: fakeDriver, Handle: name, Own: mount("/"+name+"/"+pod, volume.Unpublish)}
			v.Inline = strings.HasPrefix(name, "inline")
			if !v.Inline {
				v.ID, v.Shared = attachmentOf(name), mount("/"+name, volume.Unstage)
			}
			all = append(all, v)
		}
	}
	return all, nil
}

func (n *fakeNode) Flush(ctx context.Context, mount volume.Mount) error {
	if strings.Contains(mount.Path, "stuck") {
		<-ctx.Done()
		return ctx.Err()
	}
	n.set(func() { n.log("flush", mount.Path) })
	return nil
}

func (n *fakeNode) FlushAll(context.Context) error {
	n.set(func() { n.log("flush-all", "disks") })
	return nil
}

func (n *fakeNode) CallDriver(ctx context.Context, _ volume.Volume, mount volume.Mount) error {
	if !wait.For(ctx, n.driverTime) || n.driverErr != nil {
		return cmp.Or(ctx.Err(), n.driverErr)
	}
	n.set(func() {
		n.log(map[volume.Call]string{volume.Unpublish: "unpublish", volume.Unstage: "unstage"}[mount.Call], mount.Path)
		delete(n.mounts, mount.Path)
	})
	return nil
}

func (n *fakeNode) Unmount(ctx context.Context, mount volume.Mount) error {
	done := make(chan struct{})
	time.AfterFunc(n.unmountTime, func() {
		defer close(done)
		n.set(func() {
			if !errors.Is(context.Cause(ctx), errTerminated) && n.mounts[mount.Path] != "" {
				n.log("unmount", mount.Path)
				delete(n.mounts, mount.Path)
			}
		})
	})
	wait.All(ctx, done)
	return ctx.Err()
}

func (n *fakeNode) IsEmpty(podUID, _ string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	from, writes := n.dataFrom[podUID]
	return !writes || time.Since(n.start) < from
}
