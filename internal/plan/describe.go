package plan

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/config"
)

// FromAPI describes a pod as the API server has it. One container stands for all of its own.
func FromAPI(pod *corev1.Pod) Pod {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	asked := defaultGracePeriod
	if seconds := pod.Spec.TerminationGracePeriodSeconds; seconds != nil {
		asked = grace.Seconds(*seconds)
	}
	described := Ref{Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID), Static: mirror}.With(FactsOf(pod))
	described.Containers = []Container{{Asked: asked}}
	return described
}

// FactsOf returns what a pod's own object says. It leaves out the facts that depend on other objects.
func FactsOf(pod *corev1.Pod) Facts {
	facts := Facts{Labels: pod.Labels, HostIP: pod.Status.HostIP, Role: roleOf(pod)}
	if owner := metav1.GetControllerOf(pod); owner != nil {
		facts.DaemonSet, facts.ControllerUID = owner.Kind == "DaemonSet", string(owner.UID)
		facts.Controller = config.Kind(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind().String())
	}
	if pod.DeletionTimestamp != nil && pod.DeletionGracePeriodSeconds != nil {
		facts.Deletion = &Deletion{Grace: grace.Seconds(*pod.DeletionGracePeriodSeconds)}
	}
	// Only the API server turns a class into a number, so a manifest may lack one.
	switch {
	case pod.Spec.Priority != nil:
		facts.Priority = *pod.Spec.Priority
	case pod.Spec.PriorityClassName == "system-cluster-critical":
		facts.Priority = config.SystemCritical
	case pod.Spec.PriorityClassName == "system-node-critical":
		facts.Priority = config.SystemCritical + 1000
	}
	for _, c := range pod.Spec.InitContainers {
		if isSidecar(c) {
			facts.Sidecars = append(facts.Sidecars, c.Name)
		}
	}
	for _, c := range pod.Spec.EphemeralContainers {
		facts.Debuggers = append(facts.Debuggers, c.Name)
	}
	facts.addLocalVolumes(pod)
	facts.RestartsOnFailure = pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure
	facts.NeverRestarts = pod.Spec.RestartPolicy == corev1.RestartPolicyNever
	facts.Ready, facts.Finished, facts.DoNotDisrupt = IsPodReady(pod), IsFinished(pod), asksNotToBeDisrupted(pod)
	return facts
}

// asksNotToBeDisrupted knows the marks of Karpenter, cluster-autoscaler and Cluster API.
func asksNotToBeDisrupted(pod *corev1.Pod) bool {
	karpenter, set := pod.Annotations["karpenter.sh/do-not-disrupt"]
	return set && karpenter != "false" ||
		pod.Annotations[DisposableAnnotation] == "false" ||
		pod.Labels["cluster.x-k8s.io/drain"] == "wait-completed"
}

func isSidecar(c corev1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

// defaultGracePeriod is what Kubernetes gives a pod whose spec names none.
const defaultGracePeriod = 30 * time.Second

// Live returns the pods in the runtime's list that have something to stop. A pod may have several sandboxes there.
func Live(listed []cri.Pod, known FactSource) (live []Pod) {
	byUID := map[string][]cri.Pod{}
	for _, sandbox := range listed {
		uid := sandbox.GetMetadata().GetUid()
		byUID[uid] = append(byUID[uid], sandbox)
	}
	for _, sandbox := range listed {
		sandboxes := byUID[sandbox.GetMetadata().GetUid()]
		if sandbox.GetId() == sandboxes[0].GetId() && slices.ContainsFunc(sandboxes, isLive) {
			live = append(live, podIn(sandboxes, known))
		}
	}
	return live
}

func isLive(sandbox cri.Pod) bool { return sandbox.Ready() || len(sandbox.Running()) > 0 }

func hasStarted(sandbox cri.Pod) bool {
	return slices.ContainsFunc(sandbox.Containers, func(c *runtimeapi.Container) bool {
		return c.GetState() != runtimeapi.ContainerState_CONTAINER_CREATED
	})
}

func podIn(sandboxes []cri.Pod, known FactSource) Pod {
	current := sandboxes[slices.IndexFunc(sandboxes, isLive)]
	meta := current.GetMetadata()
	ref := Ref{Namespace: meta.GetNamespace(), Name: meta.GetName(), UID: meta.GetUid(), Static: current.Static()}
	facts, ok := known(ref)
	if !ok {
		facts = guess(current)
	}
	pod := ref.With(facts)
	pod.Guessed, pod.Unstarted = !ok, !slices.ContainsFunc(sandboxes, hasStarted)
	if pod.Unstarted {
		pod.Facts = facts.BeforeStart()
	}
	for _, sandbox := range sandboxes {
		if isLive(sandbox) {
			pod.Sandboxes = append(pod.Sandboxes, sandbox.GetId())
		}
		for _, c := range sandbox.Running() {
			pod.Containers = append(pod.Containers, describe(sandbox, c, pod.Facts))
		}
	}
	return pod
}

// guess returns the facts that the runtime's own record of a pod shows.
func guess(pod cri.Pod) Facts {
	known := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: pod.GetLabels()}}
	for _, c := range pod.Running() {
		known.Spec.Containers = append(known.Spec.Containers, corev1.Container{Name: c.GetMetadata().GetName()})
	}
	_, daemonSet := known.Labels["pod-template-generation"]
	return Facts{Labels: known.Labels, DaemonSet: daemonSet, Role: roleOf(known)}
}

func describe(pod cri.Pod, c *runtimeapi.Container, facts Facts) Container {
	hook, unreadable := cri.PreStop(c)
	described := Container{ID: c.GetId(), Name: c.GetMetadata().GetName(), Asked: defaultGracePeriod}
	described.HasPreStop = hook != nil || unreadable != nil
	if period, _ := pod.GracePeriod(c); period.Known() {
		described.Asked = period.Duration
	}
	if facts.Deletion != nil {
		described.Asked = facts.Deletion.Grace
	}
	if i := slices.Index(facts.Sidecars, described.Name); i >= 0 {
		described.Turn = len(facts.Sidecars) - i
	}
	_, described.PassesDown = facts.Labels[mountpointLabel]
	described.Debugger = slices.Contains(facts.Debuggers, described.Name)
	described.RunsToCompletion = described.Regular() && facts.RunsToCompletion()
	return described
}
