//go:build e2e

package integration

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func (c cluster) create(pods ...*corev1.Pod) {
	for _, p := range pods {
		must(c.api.CoreV1().Pods("default").Create(c.t.Context(), p, create))(c.t)
	}
}

func ownedBy(owner *corev1.ConfigMap, p *corev1.Pod) *corev1.Pod {
	p.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("ConfigMap"))}
	return p
}

// template makes a controller's pods like p, labelled app=<its name>.
func template(p *corev1.Pod) (*metav1.LabelSelector, corev1.PodTemplateSpec) {
	labels := map[string]string{"app": p.Name}
	maps.Copy(labels, p.Labels)
	return &metav1.LabelSelector{MatchLabels: labels}, corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels, Annotations: p.Annotations}, Spec: p.Spec}
}

func (c cluster) createDeployment(p *corev1.Pod) {
	d := &appsv1.Deployment{ObjectMeta: p.ObjectMeta}
	d.Spec.Selector, d.Spec.Template = template(p)
	must(c.api.AppsV1().Deployments("default").Create(c.t.Context(), d, create))(c.t)
}

func (c cluster) createDaemonSet(p *corev1.Pod) {
	d := &appsv1.DaemonSet{ObjectMeta: p.ObjectMeta}
	d.Spec.Selector, d.Spec.Template = template(p)
	must(c.api.AppsV1().DaemonSets("default").Create(c.t.Context(), d, create))(c.t)
}

func (c cluster) createStatefulSet(p *corev1.Pod) {
	s := &appsv1.StatefulSet{ObjectMeta: p.ObjectMeta}
	s.Spec.Selector, s.Spec.Template = template(p)
	must(c.api.AppsV1().StatefulSets("default").Create(c.t.Context(), s, create))(c.t)
}

func (c cluster) createJob(p *corev1.Pod, restart corev1.RestartPolicy, onFailure ...batchv1.PodFailurePolicyRule) {
	job := &batchv1.Job{ObjectMeta: p.ObjectMeta}
	_, job.Spec.Template = template(p)
	job.Spec.Template.Spec.RestartPolicy = restart
	if len(onFailure) > 0 {
		job.Spec.PodFailurePolicy = &batchv1.PodFailurePolicy{Rules: onFailure}
	}
	must(c.api.BatchV1().Jobs("default").Create(c.t.Context(), job, create))(c.t)
}

// createBudget returns once the control plane has counted the budget's pods.
func (c cluster) createBudget(app string, maxUnavailable int32) {
	budgets := c.api.PolicyV1().PodDisruptionBudgets("default")
	must(budgets.Create(c.t.Context(), &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: app}, Spec: policyv1.PodDisruptionBudgetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}, MaxUnavailable: new(intstr.FromInt32(maxUnavailable)),
	}}, create))(c.t)
	c.Eventually("the budget has a status", func() bool { return must(budgets.Get(c.t.Context(), app, get))(c.t).Status.CurrentHealthy > 0 })
}

func (c cluster) createService(app string) {
	must(c.api.CoreV1().Services("default").Create(c.t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec:       corev1.ServiceSpec{Selector: map[string]string{"app": app}, Ports: []corev1.ServicePort{{Port: 80}}},
	}, create))(c.t)
}

// endpoints returns those of every Service.
func (c cluster) endpoints() (all []discoveryv1.Endpoint) {
	for _, slice := range must(c.api.DiscoveryV1().EndpointSlices("default").List(c.t.Context(), metav1.ListOptions{}))(c.t).Items {
		all = append(all, slice.Endpoints...)
	}
	return all
}

func (c cluster) serving() bool {
	return slices.ContainsFunc(c.endpoints(), func(e discoveryv1.Endpoint) bool { return *e.Conditions.Ready })
}
