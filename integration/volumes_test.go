//go:build e2e

package integration

import (
	"slices"
	"strings"
	"testing"

	"gracebridge/internal/report"

	corev1 "k8s.io/api/core/v1"
)

func (c cluster) volumeMounts() string {
	return c.Try("grep -E ' /var/lib/kubelet/.*(csi|volume-subpaths)' /proc/1/mounts; losetup --noheadings --output BACK-FILE | grep /var/lib/kubelet").Stdout
}

// requireOnTheirDisks waits for the pods to start again, and checks that none has a bare directory in place of its volume.
func (c cluster) requireOnTheirDisks() {
	c.t.Helper()
	waitForRestart(c.Node, "first", "second", "block")
	c.waitUntilReady("first", "second", "block")
	root := func(name string) string { return "/proc/$(pgrep -f -- '^/workload -name " + name + "')/root" }
	data, raw := c.Run("losetup --noheadings --output NAME --associated /srv/data.img"), c.Run("losetup --noheadings --output NAME --associated /srv/raw.img")
	for path, device := range map[string]string{"%d " + root("first") + "/data": data, "%d " + root("second") + "/part": data, "%r " + root("block") + "/dev/raw": raw} {
		if got, want := c.Run("stat -c "+path), c.Run("stat -c %r "+device); got != want {
			c.t.Errorf("stat -c %s gives the device %s, want %s, which is %s", path, got, want, device)
		}
	}
}

func TestVolumesAreReleasedAndMountedAgain(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.configure("")
	c.installStorage()
	c.createVolume("raw", "raw", corev1.PersistentVolumeBlock)
	second := pod("second", 60, "-need=10s")
	second.Spec.Volumes = append(second.Spec.Volumes, claim("data"))
	second.Spec.Containers[0].VolumeMounts = append(second.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: "data", MountPath: "/part", SubPath: "part"})
	c.create(withData(pod("first", 60)), second, withRawDisk(pod("block", 60)))
	for _, name := range []string{"first", "second", "block"} {
		c.waitForVolume(name)
	}
	c.WriteFile(unitDir+"/dra-driver.service", "[Unit]\nRequires=kubelet.service\nAfter=kubelet.service\n[Service]\nExecStart=sleep infinity\n")
	c.Run("systemctl daemon-reload; systemctl start dra-driver")

	drain := func() {
		t.Helper()
		if out := c.Run("gracebridge drain --yes"); c.volumeMounts() != "" {
			t.Errorf("still mounted:\n%s\nafter:\n%s", c.volumeMounts(), out)
		}
	}
	requireReleased := func() {
		t.Helper()
		calls := c.Record("csi")
		if inUse := c.node().Status.VolumesInUse; len(inUse) > 0 || calls.Has("refused") {
			t.Errorf("want no volume in use and no call refused; got %v and %v", inUse, calls)
		}
		if len(calls.All("unpublished data")) != 2 || !calls.InOrder("unpublished raw", "unstaged raw", "unstaged data", "signal") {
			t.Errorf("want each volume unpublished for every pod, and then unstaged once; got %v", calls)
		}
		if ended := c.Record("second").At("done"); calls.At("unstaged data") < ended || calls.At("unstaged raw") > ended {
			t.Errorf("want only the shared volume to wait for its second pod, which ended at %s; got %v", ended, calls)
		}
	}

	drain()
	requireReleased()
	requireWhole(t, c.Run("head -c 1048576 /srv/raw.img"))
	requireProperties(t, c.Node, "dra-driver", "ActiveState=inactive")
	c.Run("gracebridge resume")
	requireProperties(t, c.Node, "dra-driver", "ActiveState=active")
	c.requireOnTheirDisks()

	// The drain unmounts what a driver fails to, and the volume then stays in use.
	c.WriteFile("/var/records/unstage-delay", "1h")
	c.Eventually("kubelet reports both volumes", func() bool { return len(c.node().Status.VolumesInUse) == 2 })
	drain()
	r := lastReport(t, c.Node)
	unconfirmed := slices.DeleteFunc(r.Volumes, func(v *report.Volume) bool { return !strings.Contains(v.DriverError, "hung") })
	if inUse := c.node().Status.VolumesInUse; len(inUse) != 2 || len(unconfirmed) != 2 {
		t.Errorf("want both volumes in use, and reported as hung; got %v and %v", inUse, unconfirmed)
	}
	c.Run("rm /var/records/unstage-delay; systemctl start kubelet")
	c.requireOnTheirDisks()
	c.waitUntilSchedulable()

	c.Shutdown("systemctl reboot")
	requireReleased()
}
