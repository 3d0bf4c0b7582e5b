//go:build e2e

package integration

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"gracebridge/integration/node"
	"gracebridge/internal/plan"
)

// pod runs one workload, whose record has the pod's name. It is on the host's
// network, which starts fastest.
func pod(name string, graceSeconds int64, args ...string) *corev1.Pod {
	return &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "default", Annotations: map[string]string{plan.DisposableVolumesAnnotation: "records"}},
		Spec: corev1.PodSpec{
			HostNetwork:                   true,
			AutomountServiceAccountToken:  new(false),
			TerminationGracePeriodSeconds: &graceSeconds,
			Containers:                    []corev1.Container{container(name, args...)},
			Volumes:                       []corev1.Volume{hostPath("records", node.RecordDir)},
		},
	}
}

func container(name string, args ...string) corev1.Container {
	return corev1.Container{
		Name:         name,
		Image:        node.WorkloadImage,
		Args:         append([]string{"-name", name}, args...),
		VolumeMounts: []corev1.VolumeMount{{Name: "records", MountPath: "/records"}},
	}
}

func hostPath(name, path string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: path, Type: new(corev1.HostPathDirectoryOrCreate)},
	}}
}

func withPreStop(p *corev1.Pod, handler corev1.LifecycleHandler) *corev1.Pod {
	p.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &handler}
	return p
}

// withHook gives the pod an exec hook that writes to the pod's record.
func withHook(p *corev1.Pod, need time.Duration) *corev1.Pod {
	return withPreStop(p, corev1.LifecycleHandler{
		Exec: &corev1.ExecAction{Command: []string{"/workload", "-hook", "-name", p.Name, "-need", need.String()}},
	})
}

// portProbe waits longer than the usual second, which a kubelet on an emulated CPU can miss. A closed port still fails at once.
func portProbe(port int32) *corev1.Probe {
	open := &corev1.TCPSocketAction{Host: "127.0.0.1", Port: intstr.FromInt32(port)}
	return &corev1.Probe{PeriodSeconds: 2, TimeoutSeconds: 10, ProbeHandler: corev1.ProbeHandler{TCPSocket: open}}
}

func manifestPath(p *corev1.Pod) string { return manifestDir + "/" + p.Name + ".json" }

func manifest(t testing.TB, p *corev1.Pod) string {
	return string(must(json.Marshal(p))(t))
}

func addPods(t testing.TB, n *node.Node, pods ...*corev1.Pod) {
	t.Helper()
	for _, p := range pods {
		n.WriteFile(manifestPath(p), manifest(t, p))
	}
	waitForPods(n, pods...)
}

func recordNames(pods []*corev1.Pod) (names []string) {
	for _, p := range pods {
		for _, c := range slices.Concat(p.Spec.InitContainers, p.Spec.Containers) {
			names = append(names, c.Name)
			if slices.Contains(c.Args, "-launcher") {
				names = append(names, c.Name+"-worker")
			}
		}
	}
	return names
}

// waitForRestart waits until workloads that were stopped have each started again.
func waitForRestart(n *node.Node, names ...string) {
	for _, name := range names {
		n.Eventually(name+" runs again", func() bool {
			r := n.Record(name)
			return r.Has("start") && !r.Has("signal")
		})
	}
}

// waitForPods waits until every workload has a record.
func waitForPods(n *node.Node, pods ...*corev1.Pod) {
	missing := recordNames(pods)
	n.Eventually("these run: "+strings.Join(missing, " "), func() bool {
		present := strings.Fields(n.Try("cd " + node.RecordDir + "; for f in *; do [ ! -s $f ] || echo $f; done").Stdout)
		missing = slices.DeleteFunc(missing, func(name string) bool { return slices.Contains(present, name) })
		return len(missing) == 0
	})
}
