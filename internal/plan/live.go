package plan

import (
	"slices"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
)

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
	traits := Traits{Labels: pod.GetLabels()}
	for _, c := range pod.Running() {
		traits.Containers = append(traits.Containers, c.GetMetadata().GetName())
	}
	_, daemonSet := traits.Labels["pod-template-generation"]
	return Facts{Labels: traits.Labels, DaemonSet: daemonSet, Role: traits.Role()}
}

func describe(pod cri.Pod, c *runtimeapi.Container, facts Facts) Container {
	hook, unreadable := cri.PreStop(c)
	described := Container{ID: c.GetId(), Name: c.GetMetadata().GetName(), Asked: defaultGracePeriod, HasPreStop: hook != nil || unreadable != nil}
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
