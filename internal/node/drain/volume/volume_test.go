package volume

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), 0o644))
}

func TestFindingVolumes(t *testing.T) {
	// Kubelet's root is a link, and the mount table has the path that it leads to.
	dir := resolve(t.TempDir())
	root, disk := filepath.Join(dir, "kubelet"), filepath.Join(dir, "disk")
	check(t, os.Mkdir(disk, 0o755))
	check(t, os.Symlink(disk, root))

	staging := func(handle string) string { return fmt.Sprintf("%s/d/%x", csiDir, sha256.Sum256([]byte(handle))) }
	data := func(handle, mode string) string {
		return fmt.Sprintf(`{"driverName": "d", "volumeHandle": %q, "volumeLifecycleMode": %q}`, handle, mode)
	}
	const iscsiMap = "plugins/kubernetes.io/iscsi/volumeDevices/iface-default/target-lun-1"
	for path, content := range map[string]string{
		"pods/a/volumes/kubernetes.io~csi/shared/vol_data.json":  data("h1", "Persistent"),
		"pods/b/volumes/kubernetes.io~csi/shared/vol_data.json":  data("h1", "Persistent"),
		"pods/b/volumes/kubernetes.io~csi/secret/vol_data.json":  data("csi-0123", "Ephemeral"),
		"pods/b/volumes/kubernetes.io~csi/cut-off/vol_data.json": `{"driverName": "d", "volumeHa`,
		staging("h1") + "/vol_data.json":                         data("h1", ""),
		staging("h2") + "/vol_data.json":                         data("h2", ""),
		csiBlockDir + "/raw/data/vol_data.json":                  data("h3", ""),
		"pods/c/volumeDevices/kubernetes.io~csi/raw":             "",
		iscsiMap + "/d": "",
	} {
		write(t, filepath.Join(disk, path), content)
	}
	check(t, os.MkdirAll(filepath.Join(disk, "pods/d/volumeDevices/kubernetes.io~iscsi"), 0o755))
	check(t, os.Symlink(filepath.Join(disk, iscsiMap, "d"), filepath.Join(disk, "pods/d/volumeDevices/kubernetes.io~iscsi/lun")))

	var text strings.Builder
	for i, line := range []string{
		"8:2 . ext4 /dev/sda2",
		"0:50 ../disk-other/pods/a/volumes/nfs/x nfs4 server:/home",
		"0:51 pods/a/volumes/kubernetes.io~nfs/data nfs4 server:/data",
		"0:51 pods/a/volume-subpaths/data/c/0 nfs4 server:/data",
		"0:52 pods/a/volumes/kubernetes.io~secret/token tmpfs tmpfs",
		"8:2 pods/a/volume-subpaths/config/c/1 ext4 /dev/sda2",
		"0:60 " + staging("h1") + "/globalmount/below zfs pool/h1",
		"0:60 pods/a/volumes/kubernetes.io~csi/shared/mount zfs pool/h1",
		"0:60 pods/a/volume-subpaths/shared/c/2 zfs pool/h1",
		"0:53 pods/b/volumes/kubernetes.io~csi/secret/mount tmpfs tmpfs",
		"8:16 " + staging("h2") + "/globalmount xfs /dev/sdb",
		"0:5 " + csiBlockDir + "/publish/raw/c devtmpfs udev",
		"0:5 " + csiBlockDir + "/raw/dev/c devtmpfs udev",
		"8:32 plugins/kubernetes.io/iscsi/iface-default/target-lun-0 ext4 /dev/sdc",
		"8:32 pods/d/volumes/kubernetes.io~iscsi/disk ext4 /dev/sdc",
		"0:5 " + iscsiMap + "/d devtmpfs udev",
		"8:48 plugins/vendor/private ext4 /dev/sdd",
	} {
		f := strings.Fields(line)
		fmt.Fprintf(&text, "%d 1 %s / %s rw - %s %s rw\n", i+1, f[0], filepath.Join(disk, f[1]), f[2], f[3])
	}
	table, err := mountinfo.GetMountsFromReader(strings.NewReader(text.String()), nil)
	check(t, err)

	short := strings.NewReplacer(root+"/", "", staging("h1"), "STAGING1", staging("h2"), "STAGING2", "kubernetes.io", "k", "Volume ", " ")
	var got []string
	for _, v := range newLayout(root, table).volumes() {
		got = append(got, short.Replace(fmt.Sprintf("%s %s id=%s inline=%t %v %v", v.PodUID, v.Name, v.ID, v.Inline, v.Own, v.Shared)))
	}
	want := []string{
		" k/csi/d^h2 id=k/csi/d^h2 inline=false [] [{STAGING2/globalmount xfs true NodeUnstageVolume}]",
		"a data id= inline=false [{pods/a/volume-subpaths/data/c/0 nfs4 true } {pods/a/volumes/k~nfs/data nfs4 true }] []",
		"a shared id=k/csi/d^h1 inline=false [{pods/a/volume-subpaths/shared/c/2 zfs false } {pods/a/volumes/k~csi/shared/mount zfs false NodeUnpublishVolume}] " +
			"[{STAGING1/globalmount zfs false NodeUnstageVolume}]",
		"b secret id= inline=true [{pods/b/volumes/k~csi/secret/mount tmpfs false NodeUnpublishVolume}] []",
		"b shared id=k/csi/d^h1 inline=false [{pods/b/volumes/k~csi/shared/mount  false NodeUnpublishVolume}] [{STAGING1/globalmount zfs false NodeUnstageVolume}]",
		"c raw id=k/csi/d^h3 inline=false [{plugins/k/csi/volumeDevices/raw/dev/c block true } {plugins/k/csi/volumeDevices/publish/raw/c block true NodeUnpublishVolume}] " +
			"[{plugins/k/csi/volumeDevices/staging/raw  false NodeUnstageVolume}]",
		"d disk id=iscsi 8:32 inline=false [{pods/d/volumes/k~iscsi/disk ext4 true }] [{plugins/k/iscsi/iface-default/target-lun-0 ext4 true }]",
		"d lun id=plugins/k/iscsi/volumeDevices/iface-default/target-lun-1 inline=false [{plugins/k/iscsi/volumeDevices/iface-default/target-lun-1/d block true }] []",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestWhichEmptyDirsHoldData(t *testing.T) {
	host := Host{KubeletRoot: t.TempDir()}
	dir := filepath.Join(host.KubeletRoot, "pods/uid/volumes/kubernetes.io~empty-dir")
	if err := errors.Join(
		os.MkdirAll(dir+"/folders/a/b", 0o755), os.Symlink("/etc/passwd", dir+"/folders/link"),
		os.MkdirAll(dir+"/file/a", 0o755), os.WriteFile(dir+"/file/a/rows", nil, 0o644),
	); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]bool{"folders": true, "file": false, "not found": false} {
		if got := host.IsEmpty("uid", name); got != want {
			t.Errorf("%s: got %t, want %t", name, got, want)
		}
	}
}
