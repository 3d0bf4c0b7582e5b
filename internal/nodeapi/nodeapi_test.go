package nodeapi

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"gracebridge/internal/config"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
	"gracebridge/internal/testkit/property"
)

func annotated(key, value string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{key: value}}}
}

func TestAReaderPlansEachPodAsItsNodeDoes(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		c, err := config.Parse([]byte(rapid.SampledFrom([]string{
			"", "{shutdownGracePeriod: 4m, shutdownGracePeriodCriticalPods: 1m, lastCall: off, handOver: never}",
			"{minGracePeriod: 5s, phases: [{name: '1.10', reserve: 1h}, {name: 'a, b', reserve: 5m, match: [{selector: 'app in (db)', daemonSet: false}, {minPriority: 0}]}]}",
		}).Draw(t, "config")), config.Detected{})
		planner, plannerErr := plan.NewPlanner(c)
		if err != nil || plannerErr != nil {
			t.Fatal(err, plannerErr)
		}
		limits := rapid.SampledFrom([]plan.Limits{
			{}, {ForcedAfter: 3 * time.Minute}, {Platform: plan.Platform{Time: term.Seconds(2 * time.Minute)}},
			{Kubelet: []plan.KubeletLevel{{Time: 20 * time.Second}, {Priority: config.SystemCritical, Time: 10 * time.Second}}},
		}).Draw(t, "limits")
		peer := rapid.SampledFrom([]plan.Peer{"", plan.PeersHidden}).Draw(t, "peer")
		var pods []*corev1.Pod
		var live []plan.Pod
		for i := range rapid.IntRange(1, 5).Draw(t, "pods") {
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(i), UID: types.UID(fmt.Sprint(i))}}
			pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: rapid.SampledFrom([]string{"ReplicaSet", "DaemonSet"}).Draw(t, "kind"), Controller: new(true)}}
			pod.Spec.Priority = new(rapid.SampledFrom([]int32{-1, 0, config.SystemCritical}).Draw(t, "priority"))
			pod.Spec.TerminationGracePeriodSeconds = new(rapid.Int64Range(0, 2000).Draw(t, "grace"))
			pod.Spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
			described := plan.FromAPI(pod)
			described.Peer = peer
			described = described.WithData(func(string, string) bool { return rapid.Bool().Draw(t, "empty") })
			described.Pin = rapid.SampledFrom([]plan.Pin{"", plan.LocalVolume}).Draw(t, "pin")
			if claim := rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "claim"); claim != "" && i > 0 {
				source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
				pod.Spec.Volumes, described.Claims = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: source}), []string{"/" + claim}
			}
			pods, live = append(pods, pod), append(live, described)
		}
		want := planner.Plan(live, nil, c.ShutdownGracePeriod, limits)
		summary, err := SummaryOf(annotated(PlanAnnotation, Summarise("v1", c, live, limits, want).Encode()))
		if err != nil {
			t.Fatal(err)
		}
		if got, err := summary.Plan(plan.PowerOff, pods, nil); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %v\nwant %+v", got, err, want)
		}
		alone, _ := summary.Plan(plan.PowerOff, pods[:1], nil)
		for i, phase := range alone.Phases {
			if len(phase.Pods) > 0 && !reflect.DeepEqual(phase.Pods[0], want.Phases[i].Pods[0]) {
				t.Fatalf("by itself: %+v", phase.Pods[0])
			}
		}
	})
}

func TestASummaryThatIsTooLargeKeepsItsFigures(t *testing.T) {
	s := Summary{FormatVersion: FormatVersion, PodsCutShort: 3, Inputs: &Inputs{Config: strings.Repeat("a", MaxSize)}}
	got, err := SummaryOf(annotated(PlanAnnotation, s.Encode()))
	if _, planErr := got.Plan(plan.PowerOff, nil, nil); err != nil || got.PodsCutShort != 3 || planErr == nil {
		t.Errorf("%+v, %v, %v", got, err, planErr)
	}
}

func TestAResultFitsAndKeepsTheWorstPods(t *testing.T) {
	r := &report.Report{FormatVersion: report.FormatVersion, Outcome: report.Completed, Notes: []string{strings.Repeat("<", 5000)}}
	for i := range 250 {
		r.Pods = append(r.Pods, &report.Pod{Name: fmt.Sprint("pod-", i), Stopped: true, Containers: []*report.Container{
			{Outcome: report.Finished, Hook: &report.Hook{Outcome: report.Failed, Error: "hunter2"}},
		}})
	}
	r.Pods[200].Containers[0].Outcome = report.Killed
	text := ResultFor(r).Encode()
	got, err := ResultOf(annotated(ResultAnnotation, text))
	if err != nil {
		t.Fatal(err)
	}
	if kept := got.Report.Pods; len(kept) < 10 || kept[len(kept)-1].Name != "pod-200" || got.OmittedPods != 250-len(kept) ||
		got.Killed != 1 || !strings.Contains(got.Summary, "250 of 250") || strings.Contains(text, "hunter2") || r.Pods[0].Containers[0].Hook.Error == "" {
		t.Error(text)
	}
}

func TestABadAnnotationGetsAClearError(t *testing.T) {
	for text, want := range map[string]string{
		"Completed after 3s":   "is damaged",
		`{"formatVersion": 2}`: "needs a newer plugin",
		`{"formatVersion": 1, "report": {"formatVersion": 1, "startedAt": "2026-01-01T00:00:00+24:00"}}`: "a time that is not valid",
		`{"formatVersion": 1}`:         "damaged report",
		strings.Repeat("[", MaxSize+1): "larger than the limit of 8 KiB",
	} {
		if _, err := ResultOf(annotated(ResultAnnotation, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30s: %v", text, err)
		}
	}
}

func TestADrainThatHasNotEnded(t *testing.T) {
	for _, c := range []struct {
		ready     corev1.ConditionStatus
		signedOff bool
		reason    string
		outcome   report.Outcome
	}{
		{corev1.ConditionTrue, false, DrainingReason, report.Running},
		{corev1.ConditionUnknown, false, StaleReason, report.Interrupted},
		{corev1.ConditionUnknown, true, StaleReason, SignedOff},
	} {
		result := ResultFor(&report.Report{FormatVersion: report.FormatVersion, StartedAt: time.Now(), Outcome: report.Running})
		result.SignedOff = c.signedOff
		node := annotated(ResultAnnotation, result.Encode())
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: c.ready}, {Type: Condition, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()}}
		if got := Read(node, time.Now()); got.Protected || got.Reason != c.reason || got.LastDrain.Outcome != c.outcome {
			t.Errorf("%+v: got %+v, %+v", c, got, got.LastDrain)
		}
	}
}

func TestAReaderKnowsWhichNodesReachAPodsVolumes(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "db"}}
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Controller: new(true)}}
	live := plan.FromAPI(pod)
	inZone := corev1.NodeSelectorRequirement{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{"a"}}
	live.VolumeAffinity = []corev1.NodeSelector{{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{inZone}}}}}
	summary, _ := SummaryOf(annotated(PlanAnnotation, Summarise("v1", config.Default(), []plan.Pod{live}, plan.Limits{}, plan.Plan{}).Encode()))
	for zone, want := range map[string]plan.Route{"a": plan.Moves, "b": plan.Stays} {
		peer := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "peer", Labels: map[string]string{corev1.LabelTopologyZone: zone}}}
		peer.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		planned, err := summary.Plan(plan.PowerOff, []*corev1.Pod{pod}, []*corev1.Node{peer})
		if got := planned.ByUID()["db"].Route; err != nil || got != want {
			t.Errorf("with a peer in zone %s: got %s, %v; want %s", zone, got, err, want)
		}
	}
}
