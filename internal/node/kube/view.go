package kube

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/plan"
)

// View is what the API server says of this node at one moment.
type View struct {
	// Pods are by UID. Static pods are not among them.
	Pods map[string]SeenPod
	// VolumesInUse has the names under which kubelet holds attached volumes.
	VolumesInUse map[string]bool
}

// SeenPod is a pod as the API server has it.
type SeenPod struct {
	plan.Ref
	Facts        plan.Facts
	Volumes      []Volume
	WarningFiles []WarningFile
	Pending      bool
}

// Look reads the Node and its pods.
func (c *Client) Look(ctx context.Context) (View, error) {
	c.looking.Lock()
	defer c.looking.Unlock()
	pods, err := c.listPods(ctx)
	if err != nil {
		return View{}, err
	}
	node, err := c.getNode(ctx)
	if err != nil {
		return View{}, err
	}
	if err := c.lookUp(ctx, node, pods); err != nil {
		return View{}, err
	}
	view := View{Pods: map[string]SeenPod{}, VolumesInUse: map[string]bool{}}
	for _, name := range node.Status.VolumesInUse {
		view.VolumesInUse[string(name)] = true
	}
	for _, pod := range pods {
		if uid := runtimeUID(pod); uid == string(pod.UID) {
			view.Pods[uid] = SeenPod{
				Ref:   plan.Ref{Namespace: pod.Namespace, Name: pod.Name, UID: uid},
				Facts: c.factsOf(pod), Volumes: slices.Concat(c.volumes[uid], inlineVolumesOf(pod)),
				Pending: pod.Status.Phase == corev1.PodPending, WarningFiles: warningFilesOf(pod),
			}
		}
	}
	return view, nil
}

// Holds reports whether kubelet may still hold a volume for a pod that has ended. A volume
// that a pod which is still on the node uses too is not held for that one.
func (v View) Holds(volume Volume) bool {
	if len(v.VolumesInUse) == 0 || volume.Attachment != "" && !v.VolumesInUse[volume.Attachment] {
		return false
	}
	needed := map[string]bool{}
	for _, pod := range v.Pods {
		for _, other := range pod.Volumes {
			needed[other.Attachment] = needed[other.Attachment] || !pod.Facts.Finished
		}
	}
	// If its name is not known, it may be any that no pod accounts for.
	for name := range v.VolumesInUse {
		if !needed[name] && (volume.Attachment == "" || volume.Attachment == name) {
			return true
		}
	}
	return false
}

// listPods asks the API server's cache, which has an index by node.
func (c *Client) listPods(ctx context.Context) ([]*corev1.Pod, error) {
	var list corev1.PodList
	err := c.rest.Get().Resource("pods").Param("fieldSelector", "spec.nodeName="+c.node).Param("resourceVersion", "0").Do(ctx).Into(&list)
	pods := make([]*corev1.Pod, len(list.Items))
	for i := range list.Items {
		pods[i] = &list.Items[i]
	}
	return pods, err
}

func (c *Client) getNode(ctx context.Context) (*corev1.Node, error) {
	node := new(corev1.Node)
	return node, c.thisNode(c.rest.Get()).Do(ctx).Into(node)
}
