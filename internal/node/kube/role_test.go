package kube

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"gracebridge/internal/config"
	"gracebridge/internal/plan"
)

func phaseOf(t *testing.T, configuration, manifest string, static bool) string {
	c, err := config.Parse([]byte(configuration), config.Detected{})
	check(t, err)
	planner, err := plan.NewPlanner(c)
	check(t, err)
	pod := new(corev1.Pod)
	check(t, yaml.UnmarshalStrict([]byte("{"+manifest+"}"), pod))
	// The daemon sees only what slim keeps, and a drain sees the whole pod.
	slimmed, err := slim(pod)
	check(t, err)
	if kept := plan.FactsOf(slimmed.(*corev1.Pod)).Role; kept != plan.FactsOf(pod).Role {
		t.Errorf("%s: the daemon finds the role %q", manifest, kept)
	}
	return planner.Phases()[planner.PhaseOf(plan.Profile{Facts: plan.FactsOf(pod), Static: static})]
}

const (
	late     = "metadata: {labels: {gracebridge.io/phase: late}}"
	sharing  = "volumeMounts: [{name: a, mountPath: /a, mountPropagation: Bidirectional}]"
	critical = "priorityClassName: system-node-critical"
	cni      = "volumes: [{name: a, hostPath: {path: /etc/cni/net.d}}]"
)

func TestTheDefaultPhaseOfEachKindOfPod(t *testing.T) {
	for manifest, want := range map[string]string{
		late: "late",
		"spec: {containers: [{name: nfs-server-provisioner}]}":                    "nfs",
		"metadata: {labels: {app.kubernetes.io/name: nfs-server}}":                "nfs",
		"spec: {containers: [{name: files, ports: [{containerPort: 2049}]}]}":     "nfs",
		"spec: {containers: [{name: nfs-subdir-external-provisioner}]}":           "workloads",
		"spec: {containers: [{" + sharing + "}]}":                                 "storage",
		"spec: {" + critical + ", containers: [{" + sharing + "}]}":               "storage",
		"spec: {initContainers: [{restartPolicy: Always, " + sharing + "}]}":      "storage",
		"spec: {initContainers: [{" + sharing + "}]}":                             "workloads",
		"metadata: {labels: {s3.csi.aws.com/mountpoint-version: ''}}":             "storage",
		"spec: {" + critical + "}":                                                "critical",
		"spec: {hostNetwork: true, " + critical + "}":                             "critical",
		"spec: {hostNetwork: true, " + cni + ", containers: [{" + sharing + "}]}": "network",
		"spec: {" + cni + "}":                "workloads",
		"spec: {containers: [{name: etcd}]}": "workloads",
	} {
		if got := phaseOf(t, "", manifest, false); got != want {
			t.Errorf("%s: got %s, want %s", manifest, got, want)
		}
	}
	for manifest, want := range map[string]string{
		"metadata: {labels: {component: etcd}}":            "etcd",
		"metadata: {labels: {app: etcd}}":                  "etcd",
		"metadata: {labels: {k8s-app: etcd-manager-main}}": "etcd",
		"spec: {containers: [{name: etcd}]}":               "etcd",
		"spec: {containers: [{name: kube-apiserver}]}":     "apiserver",
		"spec: {containers: [{name: kube-scheduler}]}":     "critical",
	} {
		if got := phaseOf(t, "", manifest, true); got != want {
			t.Errorf("the static pod %s: got %s, want %s", manifest, got, want)
		}
	}
}

func TestTheAdministratorHasTheLastWordOnPhases(t *testing.T) {
	const own = "phases: [{name: workloads}, {name: critical, match: [{minPriority: 2000000000}]}]"
	for _, c := range []struct{ configuration, manifest, want string }{
		{"latePhase: false", late, "workloads"},
		{own, late, "workloads"},
		{own, "spec: {containers: [{" + sharing + "}]}", "workloads"},
		{own, "spec: {hostNetwork: true, " + critical + ", " + cni + "}", "critical"},
		{"phases: [{name: a}, {name: b, match: [{role: network}]}]", "spec: {hostNetwork: true, " + cni + "}", "b"},
	} {
		if got := phaseOf(t, c.configuration, c.manifest, false); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
