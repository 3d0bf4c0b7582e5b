package rollout

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/resource"

	"gracebridge/internal/config"
	"gracebridge/internal/plan"
	"gracebridge/internal/plugin/cluster"
	"gracebridge/internal/plugin/workload"
)

// pod is small, because a rollout keeps every pod of the cluster.
type pod struct {
	workload.Pod
	namespace string
	workload  workload.ID
	// role is set only for a static pod.
	role     config.Role
	requests []amount
	// packed has all of the pod that a plan looks at, in protobuf.
	packed []byte
}

// amount is in thousandths of the resource's unit.
type amount struct {
	resource corev1.ResourceName
	milli    int64
}

func (p *pod) key() string { return p.namespace + "/" + p.Name }

func (p *pod) unpack() *corev1.Pod {
	object := new(corev1.Pod)
	// These are our own bytes.
	_ = object.Unmarshal(p.packed)
	return object
}

// podOf leaves out a pod that has finished.
func podOf(object *corev1.Pod) (*pod, bool) {
	if plan.IsFinished(object) {
		return nil, false
	}
	p := &pod{Pod: workload.PodOf(object), namespace: object.Namespace, workload: workload.Of(object)}
	if described := plan.FromAPI(object); described.Static {
		p.role = described.Role
	}
	p.requests = []amount{{corev1.ResourcePods, 1000}}
	for name, quantity := range resource.PodRequests(object, resource.PodResourcesOptions{}) {
		p.requests = append(p.requests, amount{name, quantity.MilliValue()})
	}
	p.packed, _ = trimmed(object).Marshal()
	return p, true
}

func trimmed(whole *corev1.Pod) *corev1.Pod {
	p := &corev1.Pod{ObjectMeta: whole.ObjectMeta, Spec: whole.Spec}
	p.ManagedFields, p.Annotations = nil, maps.Clone(whole.Annotations)
	delete(p.Annotations, corev1.LastAppliedConfigAnnotation)
	p.Spec.InitContainers, p.Spec.Containers = trimmedContainers(p.Spec.InitContainers), trimmedContainers(p.Spec.Containers)
	p.Spec.Volumes = slices.DeleteFunc(slices.Clone(p.Spec.Volumes), func(v corev1.Volume) bool {
		return v.Projected != nil || v.ConfigMap != nil || v.Secret != nil || v.DownwardAPI != nil
	})
	return p
}

func trimmedContainers(whole []corev1.Container) (kept []corev1.Container) {
	for _, c := range whole {
		kept = append(kept, corev1.Container{
			Name: c.Name, Ports: c.Ports, RestartPolicy: c.RestartPolicy, VolumeMounts: c.VolumeMounts, VolumeDevices: c.VolumeDevices,
		})
	}
	return kept
}

type budget struct {
	workload.Budget
	selector labels.Selector
	// group names one label that each of its pods has, so that a pod need not be tried against every budget.
	group string
}

func budgetGroup(namespace, key, value string) string { return namespace + " " + key + "=" + value }

func budgetOf(object *policyv1.PodDisruptionBudget) (*budget, bool) {
	selector, err := metav1.LabelSelectorAsSelector(object.Spec.Selector)
	if err != nil || object.Spec.Selector == nil {
		return nil, false
	}
	b := &budget{selector: selector, group: budgetGroup(object.Namespace, "", "")}
	for key, value := range object.Spec.Selector.MatchLabels {
		b.group = budgetGroup(object.Namespace, key, value)
	}
	status := object.Status
	b.Name, b.Allowed = object.Namespace+"/"+object.Name, int(status.DisruptionsAllowed)
	b.NeverMet = b.Allowed == 0 && status.ExpectedPods > 0 && status.DesiredHealthy >= status.ExpectedPods
	return b, true
}

type endpointSlice struct {
	// service is NAMESPACE/NAME.
	service string
	ready   []types.UID
}

// groups lets a slice be found by its Service, and by each of its pods.
func (s endpointSlice) groups() []string {
	groups := []string{s.service}
	for _, uid := range s.ready {
		groups = append(groups, string(uid))
	}
	return groups
}

func endpointSliceOf(object *discoveryv1.EndpointSlice) endpointSlice {
	return endpointSlice{object.Namespace + "/" + object.Labels[discoveryv1.LabelServiceName], cluster.ReadyPods(object)}
}

func isShareable(claim *corev1.PersistentVolumeClaim) (struct{}, bool) {
	modes := claim.Spec.AccessModes
	return struct{}{}, slices.Contains(modes, corev1.ReadWriteMany) || slices.Contains(modes, corev1.ReadOnlyMany)
}
