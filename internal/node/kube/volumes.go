package kube

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/retry"
)

// Volume is a persistent volume that a pod has claimed, or an attachable one that is written in the pod itself.
type Volume struct {
	Name string `json:"name"`
	// Attachment is its name in the Node's volumesInUse. It is empty for a kind that is not attached.
	Attachment string `json:"attachment,omitempty"`
	// Local is set if no other node can mount it.
	Local bool `json:"local,omitempty"`
	// Claim is NAMESPACE/NAME, and is set only if one node at a time can have the volume.
	Claim    string               `json:"claim,omitempty"`
	Affinity *corev1.NodeSelector `json:"affinity,omitempty"`
}

// CSIAttachment returns a CSI volume's name in the Node's volumesInUse.
func CSIAttachment(driver, handle string) string { return "kubernetes.io/csi/" + driver + "^" + handle }

// attachmentOf knows iSCSI and Fibre Channel. Kubernetes hands every other attachable kind to a CSI driver.
func attachmentOf(source corev1.PersistentVolumeSource) string {
	switch csi, iscsi, fc := source.CSI, source.ISCSI, source.FC; {
	case csi != nil:
		return CSIAttachment(csi.Driver, csi.VolumeHandle)
	case iscsi != nil:
		return fmt.Sprintf("kubernetes.io/iscsi/%s:%s:%d", iscsi.TargetPortal, iscsi.IQN, iscsi.Lun)
	case fc != nil && len(fc.TargetWWNs) > 0 && fc.Lun != nil:
		return fmt.Sprintf("kubernetes.io/fc/%v:%d", fc.TargetWWNs, *fc.Lun)
	case fc != nil:
		return fmt.Sprintf("kubernetes.io/fc/%v", fc.WWIDs)
	default:
		return ""
	}
}

func inlineVolumesOf(pod *corev1.Pod) (volumes []Volume) {
	for _, volume := range pod.Spec.Volumes {
		source := corev1.PersistentVolumeSource{FC: volume.FC}
		if iscsi := volume.ISCSI; iscsi != nil {
			source.ISCSI = &corev1.ISCSIPersistentVolumeSource{TargetPortal: iscsi.TargetPortal, IQN: iscsi.IQN, Lun: iscsi.Lun}
		}
		if attachment := attachmentOf(source); attachment != "" {
			volumes = append(volumes, Volume{Name: volume.Name, Attachment: attachment})
		}
	}
	return volumes
}

// FreeVolumes takes these attachments out of the Node's volumesInUse, which lets the control plane detach them.
// It asks stillUnused after it has read the Node, and writes only if the Node has not changed since.
func (c *Client) FreeVolumes(ctx context.Context, attachments []string, stillUnused func() bool) (freed bool, _ error) {
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := c.getNode(ctx)
		if err != nil || !stillUnused() {
			return err
		}
		inUse := node.Status.VolumesInUse
		released := func(name corev1.UniqueVolumeName) bool { return slices.Contains(attachments, string(name)) }
		left := slices.DeleteFunc(slices.Clone(inUse), released)
		if len(left) < len(inUse) {
			err = c.patch(ctx, c.thisNodesStatus, object{
				"metadata": object{"resourceVersion": node.ResourceVersion}, "status": object{"volumesInUse": left},
			}).Error()
		}
		freed = err == nil
		return err
	})
	return freed, err
}
