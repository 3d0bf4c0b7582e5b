package kube

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"gracebridge/internal/nodeapi"
)

// bootID is the one that kubelet puts on the Node too. It is empty if it cannot be read.
func (w *Watcher) bootID() string {
	id, _ := os.ReadFile(w.Paths.Host("/proc/sys/kernel/random/boot_id"))
	return strings.TrimSpace(string(id))
}

// keepService brings the node back after a drain, serves the Node's request, and says on the Node how both stand.
func (w *Watcher) keepService(ctx context.Context, client *Client, node *corev1.Node, pods []*corev1.Pod) error {
	s := sight{bootID: w.bootID(), uptime: w.Uptime(), node: node, pods: pods}
	w.finishRequest(ctx, s.bootID)
	// The pods were read first. So any that a drain has made unready count as missing.
	s.drained = w.Draining() || announced(node) && w.Drained(ctx)
	w.cache.Comeback = w.cache.Comeback.next(s)
	w.CordonLeft(announced(node) && !w.Draining())
	if w.cache.Comeback.mayUncordon(s) {
		return w.uncordon(ctx, client, node)
	}

	service := nodeapi.Availability{BootID: s.bootID}
	service.State, service.Return = w.cache.Comeback.describe(s)
	conditions := lifecycle{corev1.NodeMaintenancePlanned: w.plannedMaintenance()}
	// The drain sets these two.
	if !w.Draining() {
		conditions[corev1.NodeDrainInProgress] = ""
	}
	if !s.drained {
		conditions[corev1.NodeDrained] = ""
	}
	return w.answer(ctx, client, node, service, conditions)
}

func (w *Watcher) plannedMaintenance() string {
	if serving := w.cache.Requests.Serving; serving != nil && serving.Action != nodeapi.Resume {
		return "A " + string(serving.Action) + " has been requested from kubectl."
	}
	return w.Ending().Reason
}

// uncordon fails if the Node has changed since it was read, so it cannot undo the cordon of a drain that began meanwhile.
func (w *Watcher) uncordon(ctx context.Context, client *Client, node *corev1.Node) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := client.patch(ctx, client.thisNode, uncordonPatch(node)).Error()
	if err == nil {
		w.Log.Info("The node is back in service, so the drain's cordon and load balancer label are removed")
	}
	return ignoreConflict(err)
}

// answer publishes the service with the answer to the Node's request. It acts only once that write
// has succeeded, so a request that the plugin has withdrawn meanwhile does nothing.
func (w *Watcher) answer(ctx context.Context, client *Client, node *corev1.Node, service nodeapi.Availability, conditions lifecycle) error {
	considered, accepted := w.cache.Requests.consider(node.Annotations[nodeapi.RequestAnnotation], w.Config.RemoteControl, w.bootID(), time.Now())
	service.FormatVersion, service.RemoteControl, service.Answer = nodeapi.FormatVersion, w.Config.RemoteControl, considered.Answer
	annotations, changes := object{nodeapi.AvailabilityAnnotation: service.Encode()}, conditions.changes(node)
	// Whoever sees that the node is back must also see how its drain ended.
	if w.result != "" && !w.Draining() {
		annotations[nodeapi.ResultAnnotation] = w.result
	}
	if service.Encode() != node.Annotations[nodeapi.AvailabilityAnnotation] || len(changes) > 0 || accepted != nil {
		writing, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		if err := client.patch(writing, client.thisNodesStatus, statusPatch(node, annotations, changes)).Error(); err != nil {
			return ignoreConflict(err)
		}
	}
	w.cache.Requests = considered
	if accepted != nil {
		w.beginRequest(ctx, *accepted)
	}
	return nil
}

// answerDuringDrain reads the Node without a watch, as a request may abort the drain.
func (w *Watcher) answerDuringDrain(ctx context.Context, client *Client) error {
	reading, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	node, err := client.getNode(reading)
	if err != nil {
		return err
	}
	w.result = ""
	return errors.Join(w.answer(ctx, client, node, nodeapi.Availability{BootID: w.bootID(), State: nodeapi.Drained}, nil), w.cache.save(w.Paths))
}

// ignoreConflict is for a write that the Node's change will cause to be made again.
func ignoreConflict(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return err
}
