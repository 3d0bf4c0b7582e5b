package kube

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"gracebridge/internal/config"
	"gracebridge/internal/plan"
)

func TestTheFirstDepartureAtWhichEachPodMoves(t *testing.T) {
	const (
		writes    = "containers: [{volumeMounts: [{name: v, mountPath: /v}]}]"
		hostPath  = "spec: {volumes: [{name: v, hostPath: {path: /srv/db}}], " + writes + "}"
		emptyDir  = "spec: {volumes: [{name: v, emptyDir: {}}]}"
		withClaim = "spec: {volumes: [{name: scratch, emptyDir: {}}, {name: v, persistentVolumeClaim: {claimName: c}}], "
		sibling   = "metadata: {ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, uid: set, controller: true}]"
	)
	planner, err := plan.NewPlanner(config.Default())
	check(t, err)
	for manifest, want := range map[string]plan.Departure{
		"":       plan.Unplanned,
		hostPath: plan.Final,
		"spec: {volumes: [{name: v, hostPath: {path: /srv/db}}], containers: [{volumeMounts: [{name: v, mountPath: /v, readOnly: true}]}]}": plan.Unplanned,
		"spec: {volumes: [{name: v, hostPath: {path: /var/run/docker.sock}}], " + writes + "}":                                              plan.Unplanned,
		"spec: {volumes: [{name: v, hostPath: {path: /srv/a.sock, type: Socket}}], " + writes + "}":                                         plan.Unplanned,
		"spec: {volumes: [{name: v, hostPath: {path: /runner}}], " + writes + "}":                                                           plan.Final,
		emptyDir: plan.Discarding,
		"spec: {volumes: [{name: v, ephemeral: {}}]}":                                              plan.Discarding,
		"spec: {volumes: [{name: v, emptyDir: {medium: Memory}}]}":                                 plan.Unplanned,
		withClaim + writes + "}":                                                                   plan.Unplanned,
		withClaim + "containers: [{volumeDevices: [{name: v, devicePath: /dev/v}]}]}":              plan.Unplanned,
		withClaim + "containers: [{volumeMounts: [{name: v, mountPath: /v, readOnly: true}]}]}":    plan.Discarding,
		"metadata: {annotations: {" + plan.DisposableAnnotation + ": 'true'}}, " + hostPath:        plan.Unplanned,
		"metadata: {annotations: {" + plan.DisposableAnnotation + ": 'false'}}, " + emptyDir:       plan.Discarding,
		"metadata: {annotations: {" + plan.DisposableVolumesAnnotation + ": 'a, v'}}, " + emptyDir: plan.Unplanned,
		"metadata: {annotations: {" + plan.DisposableVolumesAnnotation + ": vv}}, " + emptyDir:     plan.Discarding,
		sibling + "}": plan.Planned,
		sibling + ", annotations: {" + plan.DisposableAnnotation + ": 'true'}}": plan.Planned,
		sibling + ", labels: {" + plan.RouteLabel + ": move}}, " + hostPath:     plan.Unplanned,
	} {
		pod := new(corev1.Pod)
		check(t, yaml.UnmarshalStrict([]byte("{"+manifest+"}"), pod))
		pod.UID = "pod"
		if pod.OwnerReferences == nil {
			pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", UID: "set", Controller: new(true)}}
		}
		other := pod.DeepCopy()
		other.UID = types.UID("other")
		slimmed, err := slim(pod)
		check(t, err)
		client := &Client{volumes: map[string][]Volume{"pod": {}}}
		describe := func(pod *corev1.Pod) plan.Pod {
			return plan.Ref{UID: string(pod.UID)}.With(client.factsOf(pod)).WithData(func(string, string) bool { return false })
		}
		moves := false
		for _, departure := range []plan.Departure{plan.Unplanned, plan.Expected, plan.Planned, plan.Discarding, plan.Final} {
			moves = moves || departure == want
			for _, seen := range []*corev1.Pod{pod, slimmed.(*corev1.Pod)} {
				route, reason := planner.Route(describe(seen), slices.Values([]plan.Pod{describe(seen), describe(other)}), departure)
				if route.Moves() != moves || route.Moves() == (reason.Cause.Remedy() != "") {
					t.Errorf("%s at the departure %s: got %s, %+v; want it to move from %s on", manifest, departure, route, reason, want)
				}
			}
		}
	}
}
