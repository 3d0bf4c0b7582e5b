package kube

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/internal/config"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

type noReports struct{ report.Store }

func (noReports) LastToStopPods() (*report.Report, error) { return nil, report.ErrNone }

func TestADrainClosesTheDaemonsWatches(t *testing.T) {
	opened, closed, cordoned := make(chan struct{}, 2), make(chan struct{}, 2), make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		kind := "Pod"
		if strings.HasSuffix(r.URL.Path, "nodes") {
			kind = "Node"
		}
		w.Header().Set("Content-Type", "application/json")
		switch query := r.URL.Query(); {
		case query.Has("sendInitialEvents"):
			http.Error(w, "list first", http.StatusUnprocessableEntity)
		case !query.Has("watch"):
			fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "%sList", "metadata": {"resourceVersion": "1"}}`, kind)
		default:
			opened <- struct{}{}
			<-cordoned
			fmt.Fprintf(w, `{"type": "ADDED", "object": {"apiVersion": "v1", "kind": %q, "metadata": {"name": "n", "resourceVersion": "2"}}}`, kind)
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
			closed <- struct{}{}
		}
	}))
	t.Cleanup(server.Close)
	paths, c := config.PathsUnder(t.TempDir()), config.Default()
	c.NodeName = "n"
	write(t, paths.Host("/var/lib/kubelet/kubeconfig"), fmt.Sprintf(`current-context: a
contexts: [{name: a, context: {cluster: a}}]
clusters: [{name: a, cluster: {server: %q}}]`, server.URL))
	var draining atomic.Bool
	watcher := Watcher{
		Draining: draining.Load, Lifecycle: noLifecycle{}, Reports: noReports{},
		Config: c, Paths: paths, Log: logrus.New(), PodsChanged: func() {},
		Assessment: func() Assessment { return Assessment{} }, Ending: func() plan.Ending { return plan.Ending{} },
	}
	stopped := make(chan struct{})
	t.Cleanup(func() { <-stopped })
	go func() {
		defer close(stopped)
		watcher.Run(t.Context())
	}()

	<-opened
	<-opened
	draining.Store(true)
	close(cordoned)
	for range 2 {
		select {
		case <-closed:
		case <-time.After(time.Minute):
			t.Fatal("a watch is still open")
		}
	}
}

func TestOthersConditionsAreLeftAlone(t *testing.T) {
	node := &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{
		{Type: corev1.NodeMaintenancePlanned, Reason: "AdminRequested"}, {Type: corev1.NodeDrainInProgress, Reason: conditionReason, Message: "draining"},
	}}}
	for _, planned := range []string{"", "reboot"} {
		changes := Conditions{corev1.NodeMaintenancePlanned: planned, corev1.NodeDrainInProgress: "", corev1.NodeDrained: "drained"}.changes(node)
		if len(changes) != 2 || changes[0]["$patch"] != "delete" || changes[1]["type"] != corev1.NodeDrained {
			t.Errorf("want ours removed and Drained set; got %v", changes)
		}
	}
}

func TestRetriesSpreadOut(t *testing.T) {
	seconds := map[time.Duration]int{}
	for range 5000 {
		var at time.Duration
		for pauses, i := retries, 0; i < 8; i++ {
			at += pauses.Step()
		}
		seconds[at.Truncate(time.Second)]++
	}
	for at, count := range seconds {
		if count > 500 || at < time.Minute || at > 4*time.Minute {
			t.Errorf("%d of 5,000 nodes make their eighth retry at %s; want a few, after 1 to 4 minutes", count, at)
		}
	}
}

type noLifecycle struct{ Lifecycle }

func (noLifecycle) Busy() bool { return false }

func (noLifecycle) Sync(context.Context, *Client, *corev1.Node, []*corev1.Pod, func() string) error {
	return nil
}

func (noLifecycle) SyncDuringDrain(context.Context, ReadNode) error { return nil }

func TestTheLifecycleSeesCrashesAndReleasedPods(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{nodeapi.ReleasedAnnotation: nodeapi.Released{}.Encode()}}}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
		State:                corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}},
		LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, StartedAt: metav1.Now(), FinishedAt: metav1.Now()}},
	}}
	item, err := slim(pod)
	check(t, err)
	kept := item.(*corev1.Pod)
	if _, released := nodeapi.ReleasedOf(kept); !released || !reflect.DeepEqual(kept.Status.ContainerStatuses, pod.Status.ContainerStatuses) {
		t.Errorf("got %+v", kept)
	}
}
