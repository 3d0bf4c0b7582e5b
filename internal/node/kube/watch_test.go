package kube

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"gracebridge/internal/config"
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
		Draining: draining.Load, Uptime: func() time.Duration { return 0 }, Reports: noReports{},
		Config: c, Paths: paths, Log: logrus.New(), CordonLeft: func(bool) {}, PodsChanged: func() {},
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
