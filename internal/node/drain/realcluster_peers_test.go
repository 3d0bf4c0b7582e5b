//go:build e2e

package drain

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gracebridge/integration/controlplane"
	"gracebridge/internal/plan"
)

// runInPool runs a pod that only the nodes with that label could take.
func (n *realNode) runInPool(pool string) {
	label := fmt.Appendf(nil, `{"metadata": {"labels": {"pool": %q}}}`, pool)
	must(n.api.CoreV1().Nodes().Patch(n.t.Context(), n.name, types.MergePatchType, label, metav1.PatchOptions{}))(n.t)
	n.eventually("the Node has no taint", func() bool { return len(n.node().Spec.Taints) == 0 })
	n.selector = map[string]string{"pool": pool}
	n.runReplicas(quickPod("web"), 1)
}

// nodesGoDown powers off two nodes of one pool, the second that much later.
func nodesGoDown(gap time.Duration, wantEvictions int) func(*testing.T, *realNode) {
	return func(t *testing.T, first *realNode) {
		second := newRealNode(t, first.api)
		first.runInPool(first.name)
		second.runInPool(first.name)
		var evictions atomic.Int32
		var both sync.WaitGroup
		for i, n := range []*realNode{first, second} {
			both.Go(func() {
				time.Sleep(time.Duration(i) * gap)
				if n.reported(n.drain(atPowerOff, nil), "web").Eviction != nil {
					evictions.Add(1)
				}
			})
		}
		both.Wait()
		if int(evictions.Load()) != wantEvictions {
			t.Errorf("%d pods were evicted, want %d", evictions.Load(), wantEvictions)
		}
	}
}

func aJobThatWasCutOffTriesAgain(t *testing.T, n *realNode) {
	c := fakeContainer{name: "job", grace: 30, need: never, deaf: true, child: second}
	template := templateOf(c)
	template.Spec.RestartPolicy = corev1.RestartPolicyOnFailure
	must(n.api.BatchV1().Jobs(n.name).Create(t.Context(), &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "job"}, Spec: batchv1.JobSpec{Template: template}}, create))(t)
	n.run(c, 1)
	requireClean(t, n.drain(atReboot, nil))
	if phase := n.pods("job")[0].Status.Phase; phase != corev1.PodFailed {
		t.Fatalf("got the phase %s, want Failed", phase)
	}
	n.eventually("the Job has a second pod", func() bool { return len(n.pods("job")) == 2 })
}

// TestFindingAPeerAmong5000Nodes has no controllers, which would find that these Nodes send no heartbeat.
func TestFindingAPeerAmong5000Nodes(t *testing.T) {
	api := controlplane.StartAPIServer(t, controlplane.Programs(t))
	n := newRealNode(t, api)
	var creating errgroup.Group
	creating.SetLimit(16)
	for i := range 5000 {
		creating.Go(func() error {
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("peer%04d", i), Labels: map[string]string{"number": fmt.Sprint(i)}}}
			node.Spec.Unschedulable = i == 4998
			node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: map[bool]corev1.ConditionStatus{false: "True", true: "False"}[i == 4997]}}
			if i == 4996 {
				node.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
			}
			_, err := api.CoreV1().Nodes().Create(t.Context(), node, create)
			return err
		})
	}
	must(0, creating.Wait())(t)

	want := map[string]plan.Peer{}
	for number, peer := range map[string]plan.Peer{"": plan.PeerFound, "4999": plan.PeerFound, "4998": plan.NoPeer, "4997": plan.NoPeer, "4996": plan.NoPeer} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "web"}, Spec: templateOf(fakeContainer{name: "web"}).Spec}
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web", UID: "web", Controller: new(true)}}
		// The API server taints each new Node, and only a controller would lift that.
		pod.Spec.Tolerations = []corev1.Toleration{{Key: corev1.TaintNodeNotReady, Operator: corev1.TolerationOpExists}}
		pod.Spec.NodeName = n.name
		if number != "" {
			pod.Spec.NodeSelector = map[string]string{"number": number}
		}
		want[string(must(api.CoreV1().Pods(n.name).Create(t.Context(), pod, create))(t).UID)] = peer
	}
	n.eventually("the API server's cache has the pods", func() bool { return len(must(n.client.FindPeers(t.Context()))(t)) == len(want) })
	for _, peer := range must(n.client.FindPeers(t.Context()))(t) {
		if peer != plan.PeersHidden || must(n.client.MayListNodes(t.Context()))(t) {
			t.Fatalf("without the role: got %s, want %s", peer, plan.PeersHidden)
		}
	}

	api.LetNodesListNodes()
	n.eventually("the node may list Nodes", func() bool { return must(n.client.MayListNodes(t.Context()))(t) })
	var lists atomic.Int32
	n.setFault(func(r *http.Request) int {
		if strings.HasSuffix(r.URL.Path, "/nodes") {
			lists.Add(1)
		}
		return 0
	})
	began := time.Now()
	got := must(n.client.FindPeers(t.Context()))(t)
	t.Logf("%d lists in %s", lists.Load(), time.Since(began))
	if fmt.Sprint(got) != fmt.Sprint(want) || int(lists.Load()) > len(want) {
		t.Errorf("got %v after %d lists, want %v after one for each selector", got, lists.Load(), want)
	}
}
