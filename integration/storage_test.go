//go:build e2e

package integration

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/integration/node"
)

const csiDriver = "disk.test.gracebridge.io"

// installStorage runs the CSI driver on every node, and makes one ReadWriteOnce volume with the claim "data".
func (c cluster) installStorage() {
	ctx := c.t.Context()
	must(c.api.StorageV1().CSIDrivers().Create(ctx, &storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: csiDriver}}, create))(c.t)

	driver := pod("csi", 30)
	driver.Spec.PriorityClassName = "system-node-critical"
	driver.Spec.Volumes = append(driver.Spec.Volumes, hostPath("kubelet", "/var/lib/kubelet"), hostPath("dev", "/dev"))
	main := &driver.Spec.Containers[0]
	main.Image, main.Args, main.SecurityContext = node.CSIImage, nil, &corev1.SecurityContext{Privileged: new(true)}
	main.Env = []corev1.EnvVar{{Name: "NODE", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"}}}}
	main.VolumeMounts = append(main.VolumeMounts,
		corev1.VolumeMount{Name: "kubelet", MountPath: "/var/lib/kubelet", MountPropagation: new(corev1.MountPropagationBidirectional)},
		corev1.VolumeMount{Name: "dev", MountPath: "/dev"})
	c.createDaemonSet(driver)
	c.createVolume("data", "data", corev1.PersistentVolumeFilesystem)
	c.waitUntilReady("csi")
}

// createVolume makes a volume and its claim. Both have that name.
func (c cluster) createVolume(name, handle string, mode corev1.PersistentVolumeMode) {
	ctx, meta := c.t.Context(), metav1.ObjectMeta{Name: name}
	size, once := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("8Mi")}, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	must(c.api.CoreV1().PersistentVolumes().Create(ctx, &corev1.PersistentVolume{ObjectMeta: meta, Spec: corev1.PersistentVolumeSpec{
		Capacity: size, AccessModes: once, VolumeMode: &mode,
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: csiDriver, VolumeHandle: handle}},
	}}, create))(c.t)
	must(c.api.CoreV1().PersistentVolumeClaims("default").Create(ctx, &corev1.PersistentVolumeClaim{ObjectMeta: meta, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: once, VolumeMode: &mode, VolumeName: meta.Name, Resources: corev1.VolumeResourceRequirements{Requests: size},
	}}, create))(c.t)
}

func claim(name string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}}
}

// withRawDisk has the pod write its checkpoint to the block volume "raw".
func withRawDisk(p *corev1.Pod) *corev1.Pod {
	p.Spec.Volumes = append(p.Spec.Volumes, claim("raw"))
	main := &p.Spec.Containers[0]
	main.Args, main.VolumeDevices = append(main.Args, "-write=/dev/raw"), []corev1.VolumeDevice{{Name: "raw", DevicePath: "/dev/raw"}}
	return p
}

func withData(p *corev1.Pod) *corev1.Pod {
	p.Spec.Volumes = append(p.Spec.Volumes, claim("data"))
	main := &p.Spec.Containers[0]
	main.Args, main.VolumeMounts = append(main.Args, "-write=/data/checkpoint"), append(main.VolumeMounts, corev1.VolumeMount{Name: "data", MountPath: "/data"})
	return p
}

// attach plays the driver's controller for this node. It gives the node a loop device for each
// attachment that the control plane asks for. The disk's content does not travel between nodes.
func (c cluster) attach() {
	attachments := c.api.StorageV1().VolumeAttachments()
	for _, a := range must(attachments.List(c.t.Context(), metav1.ListOptions{}))(c.t).Items {
		if a.Spec.NodeName == c.name && !a.Status.Attached {
			device := c.Run("modprobe loop; disk=/srv/" + *a.Spec.Source.PersistentVolumeName + ".img; truncate -s 8M $disk; mkfs.ext4 -q $disk; losetup --find --show $disk")
			a.Status = storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: map[string]string{"device": device}}
			must(attachments.UpdateStatus(c.t.Context(), &a, metav1.UpdateOptions{}))(c.t)
		}
	}
}

// waitForVolume waits until the pod that has the volume runs on this node.
func (c cluster) waitForVolume(name string) {
	c.Eventually(name+" runs with its volume", func() bool {
		c.attach()
		return c.readyHere(name)
	})
}
