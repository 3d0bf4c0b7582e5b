package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gracebridge/internal/config"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
)

func pod(namespace, name, node string, seconds int64) corev1.Pod {
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(name)},
		Spec:       corev1.PodSpec{NodeName: node, TerminationGracePeriodSeconds: &seconds},
	}
}

var pods = []corev1.Pod{pod("ml", "trainer", "good", 3000), pod("ml", "lost", "stock", 30), pod("ml", "waiting", "", 30), pod("web", "web", "good", 30)}

func init() {
	faults := nodeapi.FaultsIn(plan.PlannedPod{IgnoresStopSignal: []string{"main"}, CutShort: true, LimitedBy: plan.ByBudget, Allowance: term.Seconds(20 * time.Minute)})
	pods[0].Annotations = map[string]string{nodeapi.FaultsAnnotation: faults.Encode()}
}

func node(name string, status corev1.ConditionStatus, reason string, age time.Duration) corev1.Node {
	c := config.Default()
	planner, _ := plan.NewPlanner(c)
	live := []plan.Pod{plan.FromAPI(&pods[0]), {Profile: plan.Profile{Static: true}, Containers: []plan.Container{{Asked: 18 * time.Second}}}}
	summary := nodeapi.Summarise("v1", c, live, plan.Limits{}, planner.Plan(live, nil, c.ShutdownGracePeriod, plan.Limits{}))
	summary.Mode = "proxy"
	return corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{nodeapi.GraceLabel: "1130"}, Annotations: map[string]string{nodeapi.PlanAnnotation: summary.Encode()}},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionTrue},
			{Type: nodeapi.Condition, Status: status, Reason: reason, Message: reason, LastHeartbeatTime: metav1.NewTime(time.Now().Add(-age))},
		}},
	}
}

const hostileText = "\x1b[2J\u009b\u202e"

func nodes() []corev1.Node {
	cut, hostile := node("cut", "True", "protected", time.Hour), node("hostile", "False", hostileText, 0)
	r := &report.Report{FormatVersion: 1, StartedAt: time.Now().Add(-3 * time.Hour), Took: term.Seconds(119 * time.Minute), Outcome: report.Running, Reason: hostileText, Pods: []*report.Pod{
		{Namespace: "ml", Name: "a" + hostileText, Containers: []*report.Container{{Name: "main", Outcome: report.Running}}},
	}}
	cut.Status.Conditions[0].Status, cut.Annotations[nodeapi.ResultAnnotation] = corev1.ConditionUnknown, nodeapi.ResultFor(r).Encode()
	hostile.Annotations = map[string]string{
		nodeapi.PlanAnnotation:   `{"formatVersion": 1, "inputs": {"config": "phases: [{name: a}, {name: a}]"}}`,
		nodeapi.ResultAnnotation: `{"formatVersion": 1, "report": {"formatVersion": 1, "pods": [null]}}`,
	}
	return []corev1.Node{cut, node("good", "True", "protected", time.Minute), hostile, {ObjectMeta: metav1.ObjectMeta{Name: "stock"}}}
}

// serve is an API server that lists one Node in each page, and fails the test at any request but a read.
func serve(t *testing.T) (kubeconfig string) {
	all, mux := nodes(), http.NewServeMux()
	reply := func(w http.ResponseWriter, object any) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(object)
	}
	mux.HandleFunc("/", func(_ http.ResponseWriter, r *http.Request) { t.Error("unexpected request:", r.Method, r.URL) })
	mux.HandleFunc("POST /apis/authentication.k8s.io/v1/selfsubjectreviews", http.NotFound)
	mux.HandleFunc("GET /api/v1/nodes", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Impersonate-User") == "owner" {
			http.Error(w, "only one namespace", http.StatusForbidden)
			return
		}
		if strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadataList") {
			reply(w, map[string]any{"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadataList", "items": all})
			return
		}
		i, _ := strconv.Atoi(r.FormValue("continue"))
		page := corev1.NodeList{Items: all[i : i+1]}
		if r.FormValue("labelSelector") == "typo" {
			page.Items = nil
		} else if i+1 < len(all) {
			page.Continue = strconv.Itoa(i + 1)
		}
		reply(w, page)
	})
	for _, n := range all {
		mux.HandleFunc("GET /api/v1/nodes/"+n.Name, func(w http.ResponseWriter, _ *http.Request) { reply(w, n) })
	}
	mux.HandleFunc("GET /api/v1/namespaces/ml/pods", func(w http.ResponseWriter, _ *http.Request) { reply(w, corev1.PodList{Items: pods[:3]}) })
	mux.HandleFunc("GET /api/v1/namespaces/ml/pods/trainer", func(w http.ResponseWriter, _ *http.Request) { reply(w, pods[0]) })
	mux.HandleFunc("GET /api/v1/namespaces/web/pods", func(w http.ResponseWriter, _ *http.Request) { reply(w, corev1.PodList{Items: pods[3:]}) })
	mux.HandleFunc("GET /api/v1/pods", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, corev1.PodList{Items: []corev1.Pod{pods[0], pods[3]}})
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	kubeconfig = filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(kubeconfig, fmt.Appendf(nil, `current-context: a
contexts: [{name: a, context: {cluster: a, namespace: ml}}]
clusters: [{name: a, cluster: {server: %q}}]`, server.URL), 0o600); err != nil {
		t.Fatal(err)
	}
	return kubeconfig
}

func TestCommands(t *testing.T) {
	kubeconfig := serve(t)
	for _, c := range []struct {
		args   string
		status int
		want   string
	}{
		{"nodes", 0, `NAME     STATUS    PROTECTED                PODS GET  LONGEST  CUT SHORT  LAST DRAIN                    STATE
cut      NotReady  no: stale                18m50s    25m      1          Interrupted 1h ago, 0 killed  off
good     Ready     yes                      18m50s    25m      1          -                             in service
hostile  Ready     no: \x1b[2J\u009b\u202e  18m50s    0s       0          unreadable: see -o wide       in service
stock    NotReady  no: not-installed        -         -        -          -                             not ready
`},
		{"nodes -o wide", 0, "the annotation gracebridge.io/last-drain: not a report"},
		{"nodes -o json", 0, `"promiseSeconds": 1130`},
		{"nodes -o json", 0, `"mode": "proxy"`},
		{"nodes good -o wide", 0, "v1       proxy"},
		{"nodes -o yaml", 0, "    protected: true\n"},
		{"nodes --check", 1, "not protected: 3 of 4 nodes, such as cut"},
		{"nodes --check good", 0, "good"},
		{"nodes good gone", 1, "the node gone was not found"},
		{"nodes --check -l typo", 1, "no node was checked"},
		{"nodes -o xml", 2, "expected wide, json or yaml"},
		{"plan good", 0, "workloads  24m30s   web        web      30s    30s            30s                 stays: no controller"},
		{"plan good --for reboot", 0, "AT A REBOOT"},
		{"reboot", 2, "give either the names of nodes, or --selector"},
		{"reboot --selector=", 2, "give either"},
		{"reboot good -l a=b", 2, "give either"},
		{"reboot good --max-unavailable 0", 2, "expected at least 1"},
		{"reboot good --in-place --delete-emptydir-data", 2, "in-place"},
		{"reboot good --before-reboot=", 2, "expected a command"},
		{"reboot good --before-reboot a --before-reboot b", 2, "expected only one"},
		{"reboot good --no-outage --force", 2, "no-outage"},
		{"reboot good --reason " + strings.Repeat("a", 257), 2, "at most 256 bytes"},
		{"drain", 2, "give either"},
		{"resume --selector=", 2, "give either"},
		{"wait -l a=b", 1, "no node was chosen"},
		{"poweroff", 2, "give either the name of one node, or --all"},
		{"poweroff --all --dry-run", 1, "blocks: it takes no requests"},
		{"poweroff --all --yes", 1, "nothing was done"},
		{"resume good", 1, "not confirmed"},
		{"resume good --yes", 1, "takes no requests"},
		{"wait cut --timeout 1ms", 1, "it has not come back within 0s, and was waiting for the node, which is off"},
		{"plan cut", 0, "Warning: the node is not protected (stale)"},
		{"plan stock", 1, "it is not protected (not-installed)"},
		{"plan hostile", 1, "its settings are damaged"},
		{"plan", 2, "kubectl gracebridge plan --help"},
		{"report cut", 0, "The node fell silent during the drain"},
		{"report cut -o yaml", 0, "outcome: Interrupted"},
		{"report good", 1, "has published no drain"},
		{"report hostile", 1, "not a report"},
		{"pods", 0, `NAME     NODE   PROTECTED          PHASE      ASKED  GETS AT LEAST  GETS NOW            AT A POWER-OFF        PROBLEMS
trainer  good   yes                workloads  50m    16m50s         24m20s (cut short)  stays: no controller  signal-ignored,cut-short
lost     stock  no: not-installed  -          30s    -              -                   -                     node-unprotected
waiting  -      no: no-node        -          30s    -              -                   -                     not known yet
`},
		{"pods --check --timeout 1ms", 1, "2 of 3 pods would not end well, such as trainer"},
		{"pods --as owner", 0, `NAME     NODE   ASKED  GETS NOW         AT A POWER-OFF        PROBLEMS
trainer  good   50m    20m (cut short)  stays: no controller  signal-ignored,cut-short
lost     stock  30s    30s              stays: no controller  not known yet
waiting  -      30s    -                -                     not known yet

trainer: the first process of container main ignores its stop signal
  Fix: start the program with exec, or behind an init such as tini.
trainer: it would get 20m of the 50m that it asks for (limited by: budget)
`},
		{"pods --as owner --check --timeout 1ms -o json", 1, `"code": "cut-short"`},
		{"pods -n web --check --timeout 1ms", 1, "1 of 1 pods could not be judged, such as web"},
		{"rehearse trainer --yes", 1, "trainer has no controller"},
		{"rehearse Pod/trainer --yes", 1, "trainer has no controller"},
		{"nodes node/good -L gracebridge.io/grace-period-seconds -v=0", 0, "STATE       GRACE-PERIOD-SECONDS\ngood  Ready"},
		{"report node/cut", 0, "The node fell silent"},
		{"pods trainer -o json", 0, `"pods": [
    {
      "namespace": "ml",
      "name": "trainer"`},
		{"pods pod/trainee", 1, "the pod trainee was not found"},
		{"poweroff --all --dry-run=client", 1, "blocks: it takes no requests"},
		{"wait good --timeout 1s", 0, "good: in service, and has not rebooted"},
		{"drain good --wait-for-jobs 1h --timeout 1m", 1, "must be shorter"},
		{"pods -A -o wide", 0, "limited by: budget"},
	} {
		var out strings.Builder
		status := run(append(strings.Fields(c.args), "--kubeconfig", kubeconfig), &out, &out)
		oneLine := strings.ReplaceAll(out.String(), "\n", "")
		if status != c.status || !strings.Contains(out.String(), c.want) || term.Clean(oneLine) != oneLine {
			t.Errorf("%s: got the status %d, and:\n%s", c.args, status, out.String())
		}
	}
}

func TestReportFiltersByNamespace(t *testing.T) {
	kubeconfig := serve(t)
	// The kubeconfig's own namespace does not filter.
	for flags, want := range map[string]bool{"": true, "-n ml": true, "-n web": false} {
		var out strings.Builder
		run(strings.Fields("report cut --kubeconfig "+kubeconfig+" "+flags), &out, &out)
		if strings.Contains(out.String(), "ml/a") != want {
			t.Errorf("%q: want the pod of ml shown: %t; got:\n%s", flags, want, out.String())
		}
	}
}

func TestNodeNamesAreCompleted(t *testing.T) {
	var out strings.Builder
	run([]string{"__complete", "reboot", "--kubeconfig", serve(t), "cut", ""}, &out, io.Discard)
	if out.String() != "good\nhostile\nstock\n:4\n" {
		t.Errorf("want the other three nodes; got:\n%s", out.String())
	}
}

func TestAKubeconfigMayUseOIDC(t *testing.T) {
	kubeconfig := serve(t)
	text, _ := os.ReadFile(kubeconfig)
	claims := base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp": %d}`, time.Now().Add(time.Hour).Unix()))
	text = fmt.Appendf(bytes.Replace(text, []byte("namespace: ml"), []byte("user: a"), 1), `
users: [{name: a, user: {auth-provider: {name: oidc, config: {idp-issuer-url: "https://127.0.0.1:1", client-id: a, id-token: "a.%s.a"}}}}]`, claims)
	// Credentials are used only over TLS.
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.Header.Get("Authorization") == "Bearer a."+claims+".a" {
			fmt.Fprint(w, `{"items": [{"metadata": {"name": "seen"}}]}`)
		}
	}))
	defer server.Close()
	var out strings.Builder
	if err := os.WriteFile(kubeconfig, text, 0o600); err != nil ||
		run([]string{"nodes", "--kubeconfig", kubeconfig, "--server", server.URL, "--insecure-skip-tls-verify"}, &out, &out) != 0 || !strings.Contains(out.String(), "seen") {
		t.Errorf("want the node that the token gives access to; got %v and:\n%s", err, out.String())
	}
}

func TestAPodWithAClaimIsNotSaidToMoveIfItsNodeIsHidden(t *testing.T) {
	db := pod("ml", "db", "good", 30)
	db.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Controller: new(true)}}
	routeOf := func() plan.Route { return describePods([]*corev1.Pod{&db}, nil, true, time.Now())[0].Plan.Route }
	without := routeOf()
	db.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}}}
	if without != plan.Moves || routeOf() != unknownRoute {
		t.Errorf("got %s without a claim and %s with one, want moves and unknown", without, routeOf())
	}
}
