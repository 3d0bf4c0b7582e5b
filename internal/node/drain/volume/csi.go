package volume

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"gracebridge/internal/node/kube"
)

const (
	csiDir      = "plugins/kubernetes.io/csi"
	csiBlockDir = csiDir + "/volumeDevices"
	// dataFile is where kubelet notes what it needs to release a volume.
	dataFile = "vol_data.json"
)

// readCSIVolume reports false if kubelet has not written the file whole. It calls no driver before it has.
func readCSIVolume(file string) (v Volume, ok bool) {
	var data struct{ DriverName, VolumeHandle, VolumeLifecycleMode string }
	content, err := os.ReadFile(file)
	if err != nil || json.Unmarshal(content, &data) != nil || data.DriverName == "" || data.VolumeHandle == "" {
		return Volume{}, false
	}
	v = Volume{Driver: data.DriverName, Handle: data.VolumeHandle, Inline: data.VolumeLifecycleMode == "Ephemeral"}
	if !v.Inline {
		v.ID = kube.CSIAttachment(v.Driver, v.Handle)
	}
	return v, true
}

// csiFileSystems goes by kubelet's files and not by the mounts, because a driver need not mount anything.
func (l layout) csiFileSystems() (volumes []Volume) {
	for _, file := range l.glob("pods/*/volumes/kubernetes.io~csi/*", dataFile) {
		v, ok := readCSIVolume(file)
		if !ok {
			continue
		}
		parts := l.split(file)
		v.PodUID, v.Name, v.Own = parts[1], parts[4], []Mount{l.mount(filepath.Join(filepath.Dir(file), "mount"), Unpublish)}
		if !v.Inline {
			staging := filepath.Join(l.root, csiDir, v.Driver, fmt.Sprintf("%x", sha256.Sum256([]byte(v.Handle))), "globalmount")
			v.Shared = []Mount{l.mount(staging, Unstage)}
		}
		volumes = append(volumes, v)
	}
	// Kubelet may have been stopped between its two calls.
	for _, file := range l.glob(csiDir, "*/*", dataFile) {
		if v, ok := readCSIVolume(file); ok && !slices.ContainsFunc(volumes, func(used Volume) bool { return used.ID == v.ID }) {
			v.Name, v.Shared = v.ID, []Mount{l.mount(filepath.Join(filepath.Dir(file), "globalmount"), Unstage)}
			volumes = append(volumes, v)
		}
	}
	return volumes
}

func (l layout) csiBlockVolumes() (volumes []Volume) {
	for _, file := range l.glob(csiBlockDir, "*/data", dataFile) {
		v, ok := readCSIVolume(file)
		if !ok {
			continue
		}
		dir := filepath.Dir(filepath.Dir(file))
		v.Name = filepath.Base(dir)
		v.Shared = []Mount{l.mount(filepath.Join(l.root, csiBlockDir, "staging", v.Name), Unstage)}
		users := l.blockUsers(v.Name)
		if len(users) == 0 {
			volumes = append(volumes, v)
		}
		for _, uid := range users {
			v.PodUID, v.Own = uid, []Mount{
				l.mount(filepath.Join(dir, "dev", uid), ""),
				l.mount(filepath.Join(l.root, csiBlockDir, "publish", v.Name, uid), Unpublish),
			}
			volumes = append(volumes, v)
		}
	}
	return volumes
}

// blockUsers looks in two places. The driver's file comes before kubelet's link to it, and goes first.
func (l layout) blockUsers(name string) (uids []string) {
	for _, link := range l.glob("pods/*/volumeDevices/kubernetes.io~csi/*") {
		if filepath.Base(link) == name {
			uids = append(uids, l.split(link)[1])
		}
	}
	for _, published := range l.glob(csiBlockDir, "publish", name, "*") {
		uids = append(uids, filepath.Base(published))
	}
	slices.Sort(uids)
	return slices.Compact(uids)
}
