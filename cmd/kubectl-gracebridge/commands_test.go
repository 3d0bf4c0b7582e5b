//go:build e2e

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/deploy"
	"gracebridge/integration/controlplane"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/rollout"
)

func (s *simulation) kubectl(kubeconfig, stdin string, args ...string) error {
	command := exec.CommandContext(s.t.Context(), filepath.Join(controlplane.Programs(s.t), "kubectl"), args...)
	command.Args, command.Stdin = append(command.Args, "--kubeconfig", kubeconfig, "--cache-dir", s.t.TempDir()), strings.NewReader(stdin)
	if out, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

// admitOperator applies the policy, and returns the kubeconfig of a user who has nothing but the operators' role.
func (s *simulation) admitOperator() string {
	check(s.t, s.kubectl(s.Kubeconfig, deploy.OperatorRole+"---\n"+deploy.RequestPolicy, "apply", "-f", "-"))
	check(s.t, s.kubectl(s.Kubeconfig, "", "create", "clusterrolebinding", "operators", "--clusterrole=gracebridge-operator", "--user=ada"))
	return writeKubeconfig(s.t, s.ControlPlane, s.t.TempDir(), s.Address, "ada", "people")
}

func (s *simulation) requireCordoned(want string) {
	s.t.Helper()
	nodes, err := s.CoreV1().Nodes().List(s.t.Context(), metav1.ListOptions{FieldSelector: "spec.unschedulable=true"})
	check(s.t, err)
	var names []string
	for _, node := range nodes.Items {
		names = append(names, node.Name)
	}
	if got := fmt.Sprint(names, " ", s.reboots()); got != want {
		s.t.Fatalf("the cordoned nodes and the reboots are %s, want %s", got, want)
	}
}

func TestOnlyWhoHasTheRoleCanRebootANode(t *testing.T) {
	s := newSimulation(t, 1)
	s.waitUntilFit()
	operator, cni := s.admitOperator(), writeKubeconfig(t, s.ControlPlane, t.TempDir(), s.Address, "cni", "people")
	admin := writeKubeconfig(t, s.ControlPlane, t.TempDir(), s.Address, "root", "people")
	// This user has every right of the operators but the one to create requests.
	role := strings.NewReplacer("gracebridge-operator", "cni", "[gracebridge.io]", "[other.io]", "[nodes,", "[nodes, nodes/status,").Replace(deploy.OperatorRole)
	check(t, s.kubectl(s.Kubeconfig, role, "apply", "-f", "-"))
	for user, role := range map[string]string{"cni": "cni", "root": "cluster-admin"} {
		check(t, s.kubectl(s.Kubeconfig, "", "create", "clusterrolebinding", user, "--clusterrole="+role, "--user="+user))
	}
	set := func(kubeconfig, field, key string, more ...string) error {
		patch := fmt.Sprintf(`{"metadata": {%q: {%q: "true"}}}`, field, key)
		return s.kubectl(kubeconfig, "", append([]string{"patch", "node", "n0", "-p", patch, "--dry-run=server"}, more...)...)
	}
	denied := func(err error) bool {
		return err != nil && strings.Contains(err.Error(), "may create requests.gracebridge.io")
	}
	eventually(t, "the policy is in force", func() bool { return denied(set(cni, "annotations", nodeapi.RequestAnnotation)) })
	check(t, set(cni, "annotations", "unrelated"))
	check(t, set(admin, "annotations", nodeapi.RequestAnnotation))
	if !denied(set(cni, "labels", nodeapi.RebootRequiredLabel)) || !denied(set(cni, "annotations", nodeapi.RequestAnnotation, "--subresource=status")) {
		t.Error("want the label denied too, and a request through the Node's status")
	}
	startPlugin(t, cni, "reboot n0 --yes --force").require(1, "would refuse its request: ")
	s.requireCordoned("[] 0")
	startPlugin(t, operator, "drain n0 --yes").require(0, "n0: drained")

	// The daemon itself may set the label.
	flag := s.machines["n0"].paths.Host("/run/reboot-required")
	check(t, os.MkdirAll(filepath.Dir(flag), 0o755))
	for _, step := range []struct {
		change func() error
		label  string
	}{{func() error { return os.WriteFile(flag, nil, 0o644) }, "true"}, {func() error { return os.Remove(flag) }, ""}} {
		check(t, step.change())
		eventually(t, "the label follows the file", func() bool {
			node, err := s.CoreV1().Nodes().Get(t.Context(), "n0", metav1.GetOptions{})
			return err == nil && node.Labels[nodeapi.RebootRequiredLabel] == step.label
		})
	}
}

func TestAnOperatorsCommandsHoldANodeUntilTheyPass(t *testing.T) {
	s, dir := newSimulation(t, 2), t.TempDir()
	s.createDeployment("web", appsv1.DeploymentSpec{})
	eventually(t, "web is ready", func() bool { return s.isWhole("web", 1) })
	s.waitUntilFit()
	s.locked(func() { s.floors["web"] = 1 })
	operator, log := s.admitOperator(), filepath.Join(dir, "log")
	reboot := func(upgrade, verify string, more ...string) *process {
		logged := func(name, command string) string { return fmt.Sprintf(`echo "%s $NODE" >>%q; %s`, name, log, command) }
		more = append(more, "--before-reboot", logged("upgrade", upgrade), "--after-reboot", logged("verify", verify))
		return startPlugin(t, operator, "reboot -l pool --yes -o json", more...)
	}
	logHas := func(text string) bool {
		lines, _ := os.ReadFile(log)
		return strings.Contains(string(lines), text)
	}

	reboot("exit 100", "true", "--reason", "CHG-1").require(1, "n0: --before-reboot has exited with the status 100, so it stays drained")
	s.requireCordoned("[n0] 0")
	startPlugin(t, operator, "reboot -l pool --yes").require(1, "differ in whether they have --after-reboot")
	startPlugin(t, operator, "reboot -l pool --yes --restart --force --dry-run").require(0, "1. n0 (under way)")
	reboot("sleep 100", "true", "--timeout", "5s").require(1, "--before-reboot has not ended in time")
	s.requireCordoned("[n0] 0")

	// Ctrl-C lets an upgrade end, and the next run does not repeat it.
	check(t, os.Remove(log))
	p := reboot("sleep 3", "true")
	eventually(t, "the upgrade has begun", func() bool { return logHas("upgrade n0") || p.ended.Load() })
	check(t, p.Process.Signal(syscall.SIGINT))
	p.require(1, "interrupted")
	s.requireCordoned("[n0] 0")
	reboot("false", "exit 9", "--timeout", "20s").require(1, "n0: --after-reboot has exited with the status 9, so it stays cordoned")
	s.requireCordoned("[n0] 1")
	if logHas("upgrade n0\nupgrade") || !logHas("verify n0\nverify n0") {
		t.Error("want one upgrade, and its check tried again")
	}

	last := reboot("true", "true").result(0)
	s.requireCordoned("[] 2")
	for _, r := range []rollout.Result{last, startPlugin(t, operator, "status -o json").result(0)} {
		requireSteps(t, r, "n0 back, n1 back")
		workloads := fmt.Sprint(r.Workloads)
		if !strings.HasPrefix(r.By, "ada on ") || r.Reason != "CHG-1" || workloads != "[{Deployment default/web 1 0s}]" || len(r.Nodes[0].Commands) != 2 {
			t.Errorf("want the record of all the runs; got %+v", r)
		}
	}

	// Neither cancel nor the next rollout takes a node that may be half upgraded any further.
	reboot("false", "true").require(1, "stays drained")
	startPlugin(t, operator, "cancel --yes").require(0, "n0: cancelled: it stays out of service")
	startPlugin(t, operator, "reboot -l pool --yes --force").require(1, "n0: it is waiting for --before-reboot")
	s.requireCordoned("[n0] 2")
	startPlugin(t, operator, "resume n0 --yes").require(0, "n0: back")
	s.requireCordoned("[] 2")
}
