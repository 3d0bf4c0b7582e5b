package volume

import (
	"fmt"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
)

func TestUnused(t *testing.T) {
	const csi = "/k/plugins/kubernetes.io/csi/"
	var text strings.Builder
	for i, line := range []string{
		"8:1 / ext4 /dev/sda1",
		"8:2 /k ext4 /dev/sda2",
		"0:50 /home nfs4 server:/home",
		"0:50 /k-other/pods/done/volumes/nfs/x nfs4 server:/home",
		"0:51 /k/pods/done/volumes/nfs/data nfs4 server:/data",
		"0:51 /k/pods/done/volume-subpaths/data/c/0 nfs4 server:/data",
		"0:52 /k/pods/done/volumes/secret/token tmpfs tmpfs",
		"8:2 /k/pods/done/volume-subpaths/config/c/1 ext4 /dev/sda2",
		"0:53 /k/pods/done/volumes/csi/bucket/mount fuse.s3fs s3fs",
		"8:16 " + csi + "disk/own/globalmount xfs /dev/sdb",
		"8:16 /k/pods/done/volumes/csi/own/mount xfs /dev/sdb",
		"8:32 " + csi + "disk/shared/globalmount ext4 /dev/sdc",
		"8:32 /k/pods/done/volumes/csi/shared/mount ext4 /dev/sdc",
		"8:32 /k/pods/live/volumes/csi/shared/mount ext4 /dev/sdc",
		"8:48 /k/plugins/vendor/private ext4 /dev/sdd",
	} {
		f := strings.Fields(line)
		fmt.Fprintf(&text, "%d 1 %s / %s rw - %s %s rw\n", i+1, f[0], f[1], f[2], f[3])
	}
	table, err := mountinfo.GetMountsFromReader(strings.NewReader(text.String()), nil)
	if err != nil {
		t.Fatal(err)
	}
	const want = "[[{/k/pods/done/volumes/csi/shared/mount ext4}] " +
		"[{/k/pods/done/volumes/csi/own/mount xfs} {" + csi + "disk/own/globalmount xfs}] " +
		"[{/k/pods/done/volumes/csi/bucket/mount fuse.s3fs}] " +
		"[{/k/pods/done/volume-subpaths/data/c/0 nfs4} {/k/pods/done/volumes/nfs/data nfs4}]]"
	if got := fmt.Sprint(unused(table, "/k", map[string]bool{"live": true})); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
