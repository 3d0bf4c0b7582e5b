package rehearsal

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
)

var evicted = time.Now().Truncate(time.Second)

func runningPod() *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "shop", OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Controller: new(true)}}}}
	pod.Spec.Containers, pod.Status.Phase = []corev1.Container{{Name: "main", VolumeMounts: []corev1.VolumeMount{{Name: "data"}}}}, corev1.PodRunning
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(evicted.Add(-time.Hour))}}}}
	return pod
}

func event(reason string, at time.Time) corev1.Event {
	return corev1.Event{
		Reason: reason, Source: corev1.EventSource{Component: "kubelet"}, InvolvedObject: corev1.ObjectReference{FieldPath: "spec.containers{main}"}, LastTimestamp: metav1.NewTime(at),
	}
}

// ended is a pod with a grace period of 30 s, whose replacement became ready.
func ended(seconds int, code int32, edit func(*observation)) observation {
	o := observation{before: runningPod(), last: runningPod(), gone: time.Minute, replacementReady: time.Second, events: []corev1.Event{event("Killing", evicted)}}
	o.last.Status.ContainerStatuses[0].State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: code, FinishedAt: metav1.NewTime(evicted.Add(time.Duration(seconds) * time.Second)),
	}}
	if edit != nil {
		edit(&o)
	}
	return o
}

func withHook(sleep int64, failedAt time.Time) func(*observation) {
	return func(o *observation) {
		o.before.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: sleep}}}
		o.events = append(o.events, event("FailedPreStopHook", failedAt))
	}
}

func TestTheVerdict(t *testing.T) {
	for name, test := range map[string]struct {
		seen      observation
		passed    bool
		said      string
		suggested string
	}{
		"in good time":          {ended(5, 0, nil), true, "[] []", "0s"},
		"of its signal":         {ended(0, 143, nil), true, "[] []", "0s"},
		"with an error":         {ended(5, 1, nil), true, "exited with the status 1", "0s"},
		"only just":             {ended(28, 0, nil), true, "took 28s of its 30s", "50s"},
		"killed":                {ended(30, 137, nil), false, "killed when its 30s ran out", "1m20s"},
		"a hook that fails":     {ended(5, 0, withHook(1, evicted)), false, "preStop hook that failed", "0s"},
		"but in a former run":   {ended(5, 0, withHook(1, evicted.Add(-2*time.Hour))), true, "[] []", "0s"},
		"a hook that sleeps":    {ended(31, 0, withHook(45, time.Time{})), false, "takes all of the grace period", "1m20s"},
		"on kubelet's last 2 s": {ended(32, 0, nil), false, "only after its 30s had run out", "50s"},
		"no events": {ended(5, 0, func(o *observation) {
			withHook(1, time.Time{})(o)
			o.events, o.gone = nil, 5*time.Second
		}), false, "result is not known", "0s"},
		"no replacement":    {ended(5, 0, func(o *observation) { o.replacementReady = 0 }), false, "No replacement", "0s"},
		"no exit code":      {ended(5, 0, func(o *observation) { o.last = runningPod() }), false, "not seen to end", "0s"},
		"kept by a webhook": {ended(5, 0, func(o *observation) { o.last, o.gone = runningPod(), 0 }), false, "still running", "0s"},
		"deaf": {ended(30, 137, func(o *observation) {
			o.before.Annotations = map[string]string{nodeapi.FaultsAnnotation: nodeapi.FaultsIn(plan.PlannedPod{IgnoresStopSignal: []string{"main"}}).Encode()}
		}), false, "ignores its stop signal", "0s"},
	} {
		r := judge(test.seen)
		if said := fmt.Sprint(r.Faults, r.Remarks); r.Passed != test.passed || !strings.Contains(said, test.said) || r.Suggested.String() != test.suggested {
			t.Errorf("%s: got passed %t, %s, and the suggestion %s; want %t, %q and %s", name, r.Passed, said, r.Suggested, test.passed, test.said, test.suggested)
		}
	}
}

func TestWhatIsRefused(t *testing.T) {
	withData := func(source corev1.VolumeSource) func(*corev1.Pod) {
		return func(p *corev1.Pod) { p.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: source}} }
	}
	for want, edit := range map[string]func(*corev1.Pod){
		"<nil>":                  func(*corev1.Pod) {},
		"has no controller":      func(p *corev1.Pod) { p.OwnerReferences = nil },
		"is terminating":         func(p *corev1.Pod) { p.DeletionTimestamp = &metav1.Time{} },
		"hostPath volume data":   withData(corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/srv"}}),
		"--delete-emptydir-data": withData(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}),
		"in its volume cache": func(p *corev1.Pod) {
			withData(corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}})(p)
			p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: "cache", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
		},
	} {
		pod := runningPod()
		edit(pod)
		if !strings.Contains(fmt.Sprint(Refusal(pod, false)), want) {
			t.Errorf("got %v, want %q", Refusal(pod, false), want)
		}
	}
}

func TestAJobIsToldWhatAShutdownWouldDo(t *testing.T) {
	for _, code := range []int32{0, 1} {
		r := judge(ended(5, code, func(o *observation) {
			o.before.Spec.RestartPolicy, o.before.OwnerReferences[0].Kind = corev1.RestartPolicyNever, "Job"
		}))
		if !r.Passed || len(r.Remarks) != 1 || !strings.Contains(r.Remarks[0], "counts as failed even if it exits 0") {
			t.Errorf("at the status %d: got passed %t and %q, want only what a shutdown does", code, r.Passed, r.Remarks)
		}
	}
}
