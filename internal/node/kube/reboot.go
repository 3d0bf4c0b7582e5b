package kube

import (
	"context"
	"os"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/nodeapi"
)

// rebootLabel returns the value that nodeapi.RebootRequiredLabel should have, and whether the Node has another.
func (w *Watcher) rebootLabel(node *corev1.Node) (value string, differs bool) {
	if _, err := os.Stat(w.Paths.Host(string(w.Config.RebootRequiredFile))); err == nil {
		value = "true"
	}
	return value, node.Name != "" && node.Labels[nodeapi.RebootRequiredLabel] != value
}

// mirrorRebootRequired makes a write of its own, so that an admission policy which refuses it costs the Node nothing else.
func (w *Watcher) mirrorRebootRequired(ctx context.Context, client *Client, node *corev1.Node) error {
	value, differs := w.rebootLabel(node)
	if !differs {
		return nil
	}
	labels := object{nodeapi.RebootRequiredLabel: orNull(value)}
	return client.patch(ctx, client.thisNode, object{"metadata": object{"labels": labels}}).Error()
}
