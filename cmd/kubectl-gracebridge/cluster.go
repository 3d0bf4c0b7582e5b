package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	core "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/pager"
)

// cluster reads Nodes and pods.
type cluster struct {
	api       core.CoreV1Interface
	chunkSize int64
}

func (p *plugin) connect() (cluster, error) {
	settings, err := p.kubectl.ToRESTConfig()
	if err != nil {
		return cluster{}, err
	}
	// One page is asked for at a time, so a limit on the rate would only add pauses.
	settings.ContentType, settings.QPS = runtime.ContentTypeProtobuf, -1
	api, err := core.NewForConfig(settings)
	return cluster{api, p.chunkSize}, err
}

// selectorFlags adds kubectl's flags that choose objects.
func selectorFlags(command *cobra.Command) *metav1.ListOptions {
	options := new(metav1.ListOptions)
	command.Flags().StringVarP(&options.LabelSelector, "selector", "l", "", "show only what has these labels, such as app=db")
	command.Flags().StringVar(&options.FieldSelector, "field-selector", "", "show only what has these fields, such as metadata.name=a")
	return options
}

// each lists objects a page at a time.
func each[Item, List runtime.Object](
	ctx context.Context, c cluster, list func(context.Context, metav1.ListOptions) (List, error), options metav1.ListOptions, visit func(Item),
) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return list(ctx, options)
	})
	pages.PageSize = c.chunkSize
	return pages.EachListItem(ctx, options, func(object runtime.Object) error {
		item, ok := object.(Item)
		if !ok {
			return fmt.Errorf("the API server listed a %T", object)
		}
		visit(item)
		return nil
	})
}

func (c cluster) node(ctx context.Context, name string) (*corev1.Node, error) {
	return c.api.Nodes().Get(ctx, name, metav1.GetOptions{})
}

// nodes drops the largest parts of each, which no command reads.
func (c cluster) nodes(ctx context.Context) (nodes []*corev1.Node, err error) {
	err = each(ctx, c, c.api.Nodes().List, metav1.ListOptions{}, func(node *corev1.Node) {
		kept := *node
		kept.ManagedFields, kept.Status.Images = nil, nil
		nodes = append(nodes, &kept)
	})
	return nodes, err
}

// livePods leaves out the pods that have finished, as a drain has nothing to stop in them.
func (c cluster) livePods(ctx context.Context, namespace string, options metav1.ListOptions) (pods []*corev1.Pod, err error) {
	err = each(ctx, c, c.api.Pods(namespace).List, options, func(pod *corev1.Pod) {
		if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			pods = append(pods, pod)
		}
	})
	return pods, err
}
