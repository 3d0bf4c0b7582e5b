//go:build e2e

package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/integration/node/wire"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/rollout"
)

// remoteShell stands in for ssh. Its commands ask for a script by leaving a file, and the scenario runs that on the node.
type remoteShell struct {
	dir     string
	scripts map[string]string
	// calls has each script that was run, with how its node stood then.
	calls []string
}

func (s *remoteShell) command(script string) string {
	return fmt.Sprintf(`cd %q; : >"%s.$NODE"; until [ -e status ]; do sleep 1; done; cat output; read code <status; rm status; exit $code`, s.dir, script)
}

func (s *remoteShell) serve(p pair) {
	for name, script := range s.scripts {
		for _, c := range p {
			if os.Remove(filepath.Join(s.dir, name+"."+c.name)) != nil {
				continue
			}
			s.calls = append(s.calls, fmt.Sprintf("%s %s cordoned=%t web=%t", name, c.name, c.node().Spec.Unschedulable, c.readyHere("web")))
			result, status := c.Try(script), filepath.Join(s.dir, "status")
			check(c.t, os.WriteFile(filepath.Join(s.dir, "output"), []byte(result.Stdout+result.Stderr), 0o600))
			check(c.t, os.WriteFile(status+".new", fmt.Appendln(nil, result.Status), 0o600))
			check(c.t, os.Rename(status+".new", status))
		}
	}
}

func (c cluster) rolloutStatus() (r rollout.Result) {
	c.show(0, "status")
	check(c.t, json.Unmarshal([]byte(c.show(0, "status", "-o", "json")), &r))
	return r
}

// TestPatchDay logs the output that the manual shows.
func TestPatchDay(t *testing.T) {
	t.Parallel()
	long(t)
	p := newPair(t, "")
	c, other := p[0], p[1]
	c.createDeployment(pod("web", 30))
	check(t, c.kubectl("scale", "deployment", "web", "--replicas=2").Run())
	c.createDaemonSet(pod("agent", 30))
	p.spread()
	shell := &remoteShell{dir: t.TempDir(), scripts: map[string]string{
		"upgrade": "systemctl restart containerd kubelet gracebridge && touch /var/upgraded && echo Restarted containerd, kubelet and gracebridge.",
		"verify":  "test -e /var/upgraded && systemctl is-active kubelet",
	}}
	run := func(status int, flags ...string) string {
		command := p.beginReboot(flags...)
		p.playFirmware(func() bool {
			shell.serve(p)
			return command.hasEnded()
		}, func(cluster) {})
		command.require(t, status)
		return command.out
	}

	endWatch := c.watchPods()
	out := run(0, "--reason", "CHG-1042", "--before-reboot", shell.command("upgrade"), "--after-reboot", shell.command("verify"))
	requireContains(t, out, "other | Restarted containerd", "2 of 2 nodes are done")
	const want = "upgrade node cordoned=true web=false, verify node cordoned=true web=false, " +
		"upgrade other cordoned=true web=false, verify other cordoned=true web=false"
	requireSame(t, "the commands", strings.Join(shell.calls, ", "), want)
	record := c.rolloutStatus()
	if got, fewest := fmt.Sprint(record.Workloads), endWatch()["web"]; fewest != 1 || got != "[{Deployment default/web 1 0s}]" {
		t.Errorf("web had %d ready pods at worst, and the record says %s; want 1", fewest, got)
	}
	for _, turn := range record.Nodes {
		if len(turn.Pods.Moved) == 0 || len(turn.Pods.Stopped) == 0 || turn.KernelAfter == "" || turn.DrainedAt.IsZero() || len(turn.Commands) != 2 {
			t.Errorf("the record lacks a part of this turn: %+v", turn)
		}
	}
	// One report has the pod that moved before the upgrade, and the one that stopped after it.
	requireContains(t, c.show(0, "report", "node"), "web-", "agent-", "CHG-1042")
	if !slices.ContainsFunc(c.events("DrainStarted"), func(e corev1.Event) bool { return strings.Contains(e.Message, "CHG-1042") }) {
		t.Error("no event has the reason")
	}

	// The timeout is short only so that the check is given up sooner.
	boot := other.node().Status.NodeInfo.BootID
	requireContains(t, run(1, "--after-reboot", "exit 3", "--timeout", "3m"), "node: --after-reboot has exited with the status 3")
	if !c.node().Spec.Unschedulable || other.node().Spec.Unschedulable {
		t.Error("want only the node whose check failed cordoned")
	}
	other.requireInService(boot)
	c.rolloutStatus()
	c.Run("gracebridge resume")
	c.waitUntilSchedulable()
}

// startByHand gives the CronJob's pod what the test cluster lacks: a way to the API server, and the admission of its token.
func (c cluster) startByHand(cronJob, name string) {
	var job batchv1.Job
	text := must(c.kubectl("-n", "kube-system", "create", "job", name, "--from=cronjob/"+cronJob, "--dry-run=client", "-o", "json").Output())(c.t)
	check(c.t, json.Unmarshal(text, &job))
	authority := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "authority"}, Data: map[string]string{"ca.crt": c.api.CertificatePEM}}
	must(c.api.CoreV1().ConfigMaps("kube-system").Create(c.t.Context(), authority, create))(c.t)

	spec := &job.Spec.Template.Spec
	host, port, _ := strings.Cut(wire.ForwardedAddress, ":")
	spec.HostNetwork = true
	spec.Volumes = []corev1.Volume{{Name: "access", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
		{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}},
		{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: authority.Name}}},
	}}}}}
	plugin := &spec.Containers[0]
	plugin.VolumeMounts = []corev1.VolumeMount{{Name: "access", MountPath: "/var/run/secrets/kubernetes.io/serviceaccount"}}
	plugin.Env = append(plugin.Env, corev1.EnvVar{Name: "KUBERNETES_SERVICE_HOST", Value: host}, corev1.EnvVar{Name: "KUBERNETES_SERVICE_PORT", Value: port})
	must(c.api.BatchV1().Jobs("kube-system").Create(c.t.Context(), &job, create))(c.t)
}

func TestTheChartRebootsTheNodesThatNeedIt(t *testing.T) {
	t.Parallel()
	long(t)
	p := newPair(t, "")
	c := p[0].chart(p[1])
	// The schedule's time never comes.
	c.upgrade("remoteControl=true", "autoReboot.enabled=true", "autoReboot.schedule=0 0 31 2 *")
	c.Eventually("the chart has rolled out", c.rolledOut)
	c.runFleetWorkloads()
	needsReboot := func(c cluster) bool { return c.node().Labels[nodeapi.RebootRequiredLabel] == "true" }
	for _, each := range p {
		each.Run("touch /run/reboot-required")
		each.Eventually(each.name+" has the label", func() bool { return needsReboot(each) })
	}
	p.waitUntilFit()

	score, giveUp := c.watchFleet(), time.Now().Add(40*time.Minute)
	c.startByHand("gracebridge-auto-reboot", "tonight")
	var job *batchv1.Job
	var rebooted []string
	p.playFirmware(func() bool {
		time.Sleep(time.Second)
		job = must(c.api.BatchV1().Jobs("kube-system").Get(t.Context(), "tonight", get))(t)
		return len(job.Status.Conditions) > 0 || time.Now().After(giveUp)
	}, func(off cluster) { rebooted = append(rebooted, off.name) })
	pods := c.pods("reboot")
	if job.Status.Succeeded == 0 || len(pods) < 2 || fmt.Sprint(rebooted) != "[node other]" {
		t.Errorf("the Job has %+v after %d pods, and these nodes rebooted: %v; want it continued to its end", job.Status, len(pods), rebooted)
		for _, each := range p {
			t.Log(each.Try("cat /var/log/pods/kube-system_tonight*/*/*.log").Stdout)
		}
	}
	score(6)
	if record := c.rolloutStatus(); !record.Completed || record.Done() != 2 || record.Reason != "tonight" || slices.ContainsFunc(p, needsReboot) {
		t.Errorf("want the whole record, and no label left; got %+v", record)
	}
}
