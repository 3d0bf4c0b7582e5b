// Package cluster is the API server as the plugin's user sees it, with that user's own credentials.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	apps "k8s.io/client-go/kubernetes/typed/apps/v1"
	authentication "k8s.io/client-go/kubernetes/typed/authentication/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	core "k8s.io/client-go/kubernetes/typed/core/v1"
	discovery "k8s.io/client-go/kubernetes/typed/discovery/v1"
	policy "k8s.io/client-go/kubernetes/typed/policy/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"gracebridge/internal/plan"
)

// Client has a client for each API group that the plugin uses.
type Client struct {
	Core         core.CoreV1Interface
	Apps         apps.AppsV1Interface
	Policy       policy.PolicyV1Interface
	Discovery    discovery.DiscoveryV1Interface
	Coordination coordination.CoordinationV1Interface

	authentication authentication.AuthenticationV1Interface
	chunkSize      int64
	transport      *transport
}

// Connect asks the API server nothing. Lists come in pages of chunkSize objects.
func Connect(settings *rest.Config, chunkSize int64) (Client, error) {
	// The rate matters only when a rollout marks every node of a large cluster.
	settings.ContentType, settings.QPS, settings.Burst = runtime.ContentTypeProtobuf, 200, 400
	authenticated, err := rest.HTTPClientFor(settings)
	if err != nil {
		return Client{}, err
	}
	c := Client{chunkSize: chunkSize, transport: &transport{next: cmp.Or(authenticated.Transport, http.DefaultTransport)}}
	shared := &http.Client{Transport: c.transport, Timeout: authenticated.Timeout}
	var errs [6]error
	c.Core, errs[0] = core.NewForConfigAndClient(settings, shared)
	c.Policy, errs[1] = policy.NewForConfigAndClient(settings, shared)
	c.Discovery, errs[2] = discovery.NewForConfigAndClient(settings, shared)
	c.Coordination, errs[3] = coordination.NewForConfigAndClient(settings, shared)
	c.Apps, errs[4] = apps.NewForConfigAndClient(settings, shared)
	c.authentication, errs[5] = authentication.NewForConfigAndClient(settings, shared)
	return c, errors.Join(errs[:]...)
}

// Each lists objects a page at a time.
func Each[Item, List runtime.Object](
	ctx context.Context, c Client, list func(context.Context, metav1.ListOptions) (List, error),
	options metav1.ListOptions, visit func(Item),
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

// Node reads one.
func (c Client) Node(ctx context.Context, name string) (*corev1.Node, error) {
	return c.Core.Nodes().Get(ctx, name, metav1.GetOptions{})
}

// Nodes drops the largest parts of each, which no command reads.
func (c Client) Nodes(ctx context.Context) (nodes []*corev1.Node, err error) {
	err = Each(ctx, c, c.Core.Nodes().List, metav1.ListOptions{}, func(node *corev1.Node) {
		kept := *node
		kept.ManagedFields, kept.Status.Images = nil, nil
		nodes = append(nodes, &kept)
	})
	return nodes, err
}

// LivePods leaves out the pods that have finished, as a drain has nothing to stop in them.
func (c Client) LivePods(ctx context.Context, namespace string, options metav1.ListOptions) (pods []*corev1.Pod, err error) {
	err = Each(ctx, c, c.Core.Pods(namespace).List, options, func(pod *corev1.Pod) {
		if !plan.IsFinished(pod) {
			kept := *pod
			kept.ManagedFields = nil
			pods = append(pods, &kept)
		}
	})
	return pods, err
}

// PodsOn is LivePods for one node.
func (c Client) PodsOn(ctx context.Context, node string) ([]*corev1.Pod, error) {
	onNode := fields.OneTermEqualSelector("spec.nodeName", node)
	return c.LivePods(ctx, metav1.NamespaceAll, metav1.ListOptions{FieldSelector: onNode.String()})
}

// ReadyEndpoints returns the pods that are ready behind each Service, which it names as NAMESPACE/NAME.
func (c Client) ReadyEndpoints(ctx context.Context, namespace string) (map[string]map[types.UID]bool, error) {
	ready := map[string]map[types.UID]bool{}
	err := Each(ctx, c, c.Discovery.EndpointSlices(namespace).List, metav1.ListOptions{}, func(slice *discoveryv1.EndpointSlice) {
		service := slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName]
		for _, uid := range ReadyPods(slice) {
			if ready[service] == nil {
				ready[service] = map[types.UID]bool{}
			}
			ready[service][uid] = true
		}
	})
	return ready, err
}

// ReadyPods returns those behind a slice's ready endpoints.
func ReadyPods(slice *discoveryv1.EndpointSlice) (pods []types.UID) {
	for _, endpoint := range slice.Endpoints {
		if ready := endpoint.Conditions.Ready; endpoint.TargetRef != nil && (ready == nil || *ready) {
			pods = append(pods, endpoint.TargetRef.UID)
		}
	}
	return pods
}

// WhoAmI names the user, and the machine that the command runs on. An API server before 1.28 cannot name the first.
func (c Client) WhoAmI(ctx context.Context) string {
	review, _ := c.authentication.SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	name := cmp.Or(review, &authenticationv1.SelfSubjectReview{}).Status.UserInfo.Username
	host, _ := os.Hostname()
	return fmt.Sprintf("%.100s on %.64s", cmp.Or(name, os.Getenv("USER"), "someone"), host)
}
