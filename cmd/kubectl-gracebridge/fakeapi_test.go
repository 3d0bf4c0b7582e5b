package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sort"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	restwatch "k8s.io/client-go/rest/watch"
)

type object interface {
	runtime.Object
	metav1.Object
}

type list interface {
	runtime.Object
	metav1.ListInterface
}

// collection is the objects of one kind, and every change that has been made to them.
type collection struct {
	empty   list
	objects map[string]object
	changes []watch.Event
}

// fakeAPI is as much of an API server as a rollout uses. It speaks protobuf, so that the bytes are a real one's.
type fakeAPI struct {
	// fault sees each request first, and reports whether it has answered it.
	fault atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]
	// patched and evicted are called with the lock held.
	patched func(*corev1.Node)
	evicted func(*corev1.Pod)

	requests, bytes atomic.Int64

	mu          sync.Mutex
	version     int
	collections map[string]*collection
	changed     chan struct{}
}

func newFakeAPI() *fakeAPI {
	api := &fakeAPI{collections: map[string]*collection{}, changed: make(chan struct{})}
	for resource, empty := range map[string]list{
		"nodes": &corev1.NodeList{}, "pods": &corev1.PodList{}, "persistentvolumeclaims": &corev1.PersistentVolumeClaimList{},
		"deployments": &appsv1.DeploymentList{}, "statefulsets": &appsv1.StatefulSetList{}, "leases": &coordinationv1.LeaseList{},
		"poddisruptionbudgets": &policyv1.PodDisruptionBudgetList{}, "endpointslices": &discoveryv1.EndpointSliceList{},
	} {
		api.collections[resource] = &collection{empty: empty, objects: map[string]object{}}
	}
	return api
}

// put takes an object that nobody changes afterwards.
func (a *fakeAPI) put(resource string, o object, change watch.EventType) {
	a.version++
	o.SetResourceVersion(strconv.Itoa(a.version))
	c := a.collections[resource]
	c.objects[o.GetName()], c.changes = o, append(c.changes, watch.Event{Type: change, Object: o})
	if change == watch.Deleted {
		delete(c.objects, o.GetName())
	}
	close(a.changed)
	a.changed = make(chan struct{})
}

func (a *fakeAPI) locked(do func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	do()
}

// serve returns the path of a kubeconfig.
func (a *fakeAPI) serve(t testing.TB) string {
	mux := http.NewServeMux()
	for _, group := range []string{"/api/v1", "/apis/{group}/v1"} {
		mux.HandleFunc("GET "+group+"/{resource}", a.list)
	}
	for _, path := range []string{"/api/v1/{resource}/{name}", "/api/v1/namespaces/{_}/{resource}/{name}", "/apis/{group}/v1/namespaces/{_}/{resource}/{name}"} {
		mux.HandleFunc(path, a.handle(a.one))
	}
	mux.HandleFunc("POST /apis/{group}/v1/namespaces/{_}/{resource}", a.handle(a.one))
	mux.HandleFunc("POST /api/v1/namespaces/{_}/pods/{name}/eviction", a.handle(func(r *http.Request, _ []byte) runtime.Object {
		if pod, found := a.collections["pods"].objects[r.PathValue("name")]; found {
			a.evicted(pod.DeepCopyObject().(*corev1.Pod))
		}
		return &metav1.Status{Status: metav1.StatusSuccess, Code: http.StatusCreated}
	}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a.requests.Add(1)
		if fault := a.fault.Load(); fault == nil || !(*fault)(w, r) {
			mux.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	kubeconfig := filepath.Join(t.TempDir(), "config")
	text := fmt.Sprintf("current-context: a\ncontexts: [{name: a, context: {cluster: a}}]\nclusters: [{name: a, cluster: {server: %q}}]", server.URL)
	if err := os.WriteFile(kubeconfig, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return kubeconfig
}

var protobuf, _ = runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), runtime.ContentTypeProtobuf)

var versions = schema.GroupVersions{
	corev1.SchemeGroupVersion, appsv1.SchemeGroupVersion, policyv1.SchemeGroupVersion, discoveryv1.SchemeGroupVersion, coordinationv1.SchemeGroupVersion,
}

var encoder = scheme.Codecs.EncoderForVersion(protobuf.Serializer, versions)

func reply(w http.ResponseWriter, o runtime.Object) int {
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
	if status, isStatus := o.(*metav1.Status); isStatus {
		w.WriteHeader(int(status.Code))
	}
	n, _ := io.WriteString(w, runtime.EncodeOrDie(encoder, o.DeepCopyObject()))
	return n
}

func (a *fakeAPI) handle(answer func(r *http.Request, body []byte) runtime.Object) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var o runtime.Object
		a.locked(func() { o = answer(r, body) })
		a.bytes.Add(int64(len(body) + reply(w, o)))
	}
}

// one reads, writes or patches an object.
func (a *fakeAPI) one(r *http.Request, body []byte) runtime.Object {
	resource, name := schema.GroupResource{Resource: r.PathValue("resource")}, r.PathValue("name")
	old, found := a.collections[resource.Resource].objects[name]
	var next object
	var err error
	switch {
	case !found && r.Method != http.MethodPost:
		return &apierrors.NewNotFound(resource, name).ErrStatus
	case r.Method == http.MethodGet:
		return old
	case r.Method == http.MethodPatch:
		next, err = patched(old, types.PatchType(r.Header.Get("Content-Type")), body)
	default:
		next = new(coordinationv1.Lease)
		err = runtime.DecodeInto(protobuf.Serializer, body, next)
	}
	if err != nil || found && next.GetResourceVersion() != old.GetResourceVersion() {
		return &apierrors.NewConflict(resource, name, err).ErrStatus
	}
	if r.FormValue("dryRun") == "" {
		a.put(resource.Resource, next, watch.Modified)
		if node, isNode := next.(*corev1.Node); isNode {
			a.patched(node.DeepCopy())
		}
	}
	return next
}

func patched(old object, kind types.PatchType, patch []byte) (object, error) {
	text, err := json.Marshal(old)
	if operations, decodeErr := jsonpatch.DecodePatch(patch); kind == types.JSONPatchType && decodeErr == nil {
		text, err = operations.Apply(text)
	} else if err == nil {
		text, err = jsonpatch.MergePatch(text, patch)
	}
	next := reflect.New(reflect.TypeOf(old).Elem()).Interface().(object)
	return next, cmp.Or(err, json.Unmarshal(text, next))
}

func (a *fakeAPI) list(w http.ResponseWriter, r *http.Request) {
	c := a.collections[r.PathValue("resource")]
	if r.FormValue("watch") != "" {
		a.watch(w, r, c)
		return
	}
	a.handle(func(*http.Request, []byte) runtime.Object {
		page, items := c.empty.DeepCopyObject().(list), []runtime.Object{}
		limit, _ := strconv.Atoi(r.FormValue("limit"))
		for _, name := range slices.Sorted(maps.Keys(c.objects)) {
			pod, isPod := c.objects[name].(*corev1.Pod)
			selected := !isPod || r.FormValue("fieldSelector") == "" || r.FormValue("fieldSelector") == "spec.nodeName="+pod.Spec.NodeName
			if name < r.FormValue("continue") || !selected {
				continue
			}
			if limit > 0 && len(items) == limit {
				page.SetContinue(name)
				break
			}
			items = append(items, c.objects[name])
		}
		page.SetResourceVersion(strconv.Itoa(a.version))
		_ = meta.SetList(page, items)
		return page
	})(w, r)
}

func (a *fakeAPI) watch(w http.ResponseWriter, r *http.Request, c *collection) {
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf+";stream=watch")
	var frames bytes.Buffer
	stream := protobuf.StreamSerializer
	events := restwatch.NewEncoder(streaming.NewEncoder(stream.NewFrameWriter(&frames), stream.Serializer), encoder)
	for seen, _ := strconv.Atoi(r.FormValue("resourceVersion")); r.Context().Err() == nil; {
		var changes []watch.Event
		var changed chan struct{}
		a.locked(func() {
			first := sort.Search(len(c.changes), func(i int) bool {
				version, _ := strconv.Atoi(c.changes[i].Object.(object).GetResourceVersion())
				return version > seen
			})
			changes, changed, seen = c.changes[first:], a.changed, a.version
		})
		for _, change := range changes {
			_ = events.Encode(&watch.Event{Type: change.Type, Object: change.Object.DeepCopyObject()})
		}
		n, _ := frames.WriteTo(w)
		a.bytes.Add(n)
		w.(http.Flusher).Flush()
		select {
		case <-changed:
		case <-r.Context().Done():
		}
	}
}
