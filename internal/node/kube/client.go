// Package kube is the only code that talks to the Kubernetes API. It does so as
// the node, with kubelet's kubeconfig, and has no credentials of its own.
package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"gracebridge/internal/config"
)

// fieldManager is the name under which the API server records our changes. It takes it from the user agent.
const fieldManager = "gracebridge"

// client-go would log beside us, in a format of its own, what it also returns.
var silenceKlog = sync.OnceFunc(func() { klog.SetLogger(logr.Discard()) })

// Client is the node's connection to the API server.
type Client struct {
	rest       *rest.RESTClient
	settings   *rest.Config
	kubeconfig string
	node       string
	answeredAt atomic.Pointer[time.Time]

	// looking guards the fields below it during Look.
	looking sync.Mutex
	// volumes has the persistent volumes of each pod whose claims have been read, by its UID.
	volumes        map[string][]Volume
	onlyAPIServer  bool
	apiServersRead time.Time
}

// NodeName returns the name of this node's Node object. It takes it from the
// configuration, the daemon's cache or the host's name, in that order.
func NodeName(c config.Config, paths config.Paths) string {
	if c.NodeName != "" {
		return c.NodeName
	}
	cached, _ := loadCache(paths)
	hostname, _ := os.Hostname()
	return cmp.Or(cached.Node, strings.ToLower(hostname))
}

// Connect prepares a client, and asks the API server nothing.
func Connect(c config.Config, paths config.Paths) (*Client, error) {
	silenceKlog()
	kubeconfig, settings, err := findKubeconfig(c, paths)
	if err != nil {
		return nil, err
	}
	// The generated clients would link every API group.
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	settings.APIPath, settings.GroupVersion = "/api", &corev1.SchemeGroupVersion
	settings.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	settings.UserAgent, settings.WarningHandler = fieldManager, rest.NoWarnings{}
	// A drain writes to all its pods at once.
	settings.QPS = -1

	client := &Client{settings: settings, kubeconfig: kubeconfig, node: NodeName(c, paths), volumes: map[string][]Volume{}}
	// A bound claim never changes, so what the daemon has read spares a drain those requests.
	cached, _ := loadCache(paths)
	for uid, pod := range cached.Pods {
		client.onlyAPIServer = pod.BesideOnlyAPIServer
		if pod.Volumes != nil {
			client.volumes[uid] = pod.Volumes
		}
	}
	settings.Wrap(func(next http.RoundTripper) http.RoundTripper { return answerRecorder{next, &client.answeredAt} })
	client.rest, err = rest.RESTClientFor(settings)
	return client, err
}

// AnsweredAt returns when the API server last answered a request, or the zero time.
func (c *Client) AnsweredAt() time.Time {
	return *cmp.Or(c.answeredAt.Load(), new(time.Time))
}

type answerRecorder struct {
	next http.RoundTripper
	at   *atomic.Pointer[time.Time]
}

func (r answerRecorder) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(request)
	// The codes from 500 on may come from a load balancer without a backend, or from a server without etcd.
	if err == nil && response.StatusCode < http.StatusInternalServerError {
		r.at.Store(new(time.Now()))
	}
	return response, err
}

// whoAmI returns the name of the node that the credentials are for, or "".
func (c *Client) whoAmI(ctx context.Context) (string, error) {
	reply, err := c.rest.Post().AbsPath("/apis/authentication.k8s.io/v1/selfsubjectreviews").
		SetHeader("Content-Type", runtime.ContentTypeJSON).
		Body([]byte(`{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}`)).DoRaw(ctx)
	var review struct {
		Status struct{ UserInfo struct{ Username string } }
	}
	if err == nil {
		err = json.Unmarshal(reply, &review)
	}
	if node, ok := strings.CutPrefix(review.Status.UserInfo.Username, "system:node:"); ok {
		return node, nil
	}
	return "", err
}

// object is a part of a JSON patch. The API's own types would also send the
// fields that they do not omit when empty, and so clear them.
type object map[string]any

// orNull is for a patch, in which null removes the key.
func orNull(value string) *string {
	if value == "" {
		return nil
	}
	return &value
}

func (c *Client) patch(ctx context.Context, request func(*rest.Request) *rest.Request, patch object) rest.Result {
	// Nothing that we put in a patch can fail to encode.
	body, _ := json.Marshal(patch)
	return request(c.rest.Patch(types.StrategicMergePatchType)).Body(body).Do(ctx)
}

func (c *Client) thisNode(r *rest.Request) *rest.Request { return r.Resource("nodes").Name(c.node) }

func (c *Client) thisNodesStatus(r *rest.Request) *rest.Request {
	return c.thisNode(r).SubResource("status")
}
