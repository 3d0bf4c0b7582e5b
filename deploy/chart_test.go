//go:build e2e

package deploy_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"gracebridge/integration/controlplane"
)

// TestTheChartsValues has Helm render the chart, and a real API server check and complete the result.
func TestTheChartsValues(t *testing.T) {
	bin := controlplane.Programs(t)
	api := controlplane.StartAPIServer(t, bin)
	render := func(values string) (string, error) {
		helm := exec.CommandContext(t.Context(), filepath.Join(bin, "helm"), "template", "gb", "helm/gracebridge", "--set", "image=registry:5000/gb,"+values)
		helm.Env = []string{"HOME=" + t.TempDir()}
		out, err := helm.CombinedOutput()
		// The API server does not know the Prometheus Operator's kinds.
		if err != nil || strings.Contains(string(out), "monitoring.coreos.com") {
			return string(out), err
		}
		apply := exec.CommandContext(t.Context(), filepath.Join(bin, "kubectl"), "--kubeconfig", api.Kubeconfig, "--cache-dir", t.TempDir(), "apply", "--dry-run=server", "-o", "yaml", "-f", "-")
		apply.Stdin = strings.NewReader(string(out))
		out, err = apply.CombinedOutput()
		return string(out), err
	}
	for values, test := range map[string]struct {
		fails      bool
		has, lacks []string
	}{
		"binDir=":                      {has: []string{"- fargate", "- virtual-kubelet", "image: registry:5000/gb:0.", "kind: ClusterRole", "runAsNonRoot: true"}, lacks: []string{"--mode", "--remote-control", "Monitor", "AdmissionPolicy", "CronJob"}},
		"image=gb:7,mode=proxy":        {has: []string{"image: gb:7\n", "- --mode=proxy"}},
		"remoteControl=false":          {has: []string{"- --remote-control=false"}},
		"rbac.create=false":            {lacks: []string{"ClusterRole"}},
		"updateStrategy.type=OnDelete": {has: []string{"type: OnDelete"}},
		"notifyURLSecret=null,podMonitor=null,prometheusRule=null,rbac=null": {has: []string{"kind: DaemonSet"}},
		"affinity=null":                    {lacks: []string{"fargate"}},
		"podLabels.a=1,podAnnotations.b=c": {has: []string{` a: "1"`, " b: c", "app.kubernetes.io/name: gracebridge"}},
		"notifyURLSecret.name=hook":        {has: []string{"secretName: hook", "- --notify-url-from=/notify/url"}},
		"uninstall=true,config.inhibit=1":  {has: []string{"- uninstall"}, lacks: []string{"readinessProbe"}},
		"config.logging.level=debug,config.phases[0].name=a,config.notices=auto":          {has: []string{"kind: ConfigMap", "- --config-from"}},
		"podMonitor.enabled=true,prometheusRule.enabled=true,config.metricsAddress=:9000": {has: []string{"kind: PodMonitor", "containerPort: 9000", "    - name: gracebridge\n      rules:"}},
		"podMonitor.enabled=true,config.metricsAddress=127.0.0.1:9000":                    {fails: true, has: []string{"that Prometheus can reach"}},
		"remoteControl=true":                     {has: []string{"kind: ValidatingAdmissionPolicyBinding", "name: default-gb-operator"}, lacks: []string{"CronJob"}},
		"config.remoteControl=true":              {has: []string{"kind: ValidatingAdmissionPolicyBinding"}},
		"remoteControl=true,requestPolicy=null":  {has: []string{"kind: ValidatingAdmissionPolicyBinding"}},
		"remoteControl=true,requestPolicy=false": {lacks: []string{"ValidatingAdmissionPolicy"}},
		"autoReboot.enabled=true,autoReboot.selector=pool=a,autoReboot.timeZone=Europe/Oslo,autoReboot.maxUnavailable=10%": {has: []string{
			"kind: CronJob", "timeZone: Europe/Oslo", "- --selector=gracebridge.io/reboot-required,pool=a", "- --max-unavailable=10%",
			"- --no-outage=true", "kind: ValidatingAdmissionPolicyBinding",
		}},
		"config.lastCall=off,config.disruptionBudgetWait=0,config.shutdownGracePeriod=0s": {has: []string{"kind: ConfigMap"}},
		"podMonitor.enabled=true,podMonitor.port=9001":                                    {has: []string{"containerPort: 9001"}},
		"podMonitor.enabled=true":                                                         {fails: true, has: []string{"nothing to scrape"}},
		"autoReboot.enabled=true,remoteControl=false":                                     {fails: true, has: []string{"autoReboot needs remoteControl"}},
		"autoReboot.startWithin=1d":                                                       {fails: true, has: []string{"startWithin"}},
		"config.shutdownGracePeriod=600":                                                  {fails: true, has: []string{"shutdownGracePeriod"}},
		"config.phases[0].reserve=soon":                                                   {fails: true, has: []string{"reserve"}},
		"config.minGracePeriod=30m":                                                       {fails: true, has: []string{"at most config.shutdownGracePeriod"}},
		"config.notify.url=https://a/b":                                                   {fails: true, has: []string{"notifyURLSecret"}},
		`config.notify\.url=https://a/b`:                                                  {fails: true, has: []string{"notifyURLSecret"}},
		"remoteContrl=true":                                                               {fails: true, has: []string{"remoteContrl"}},
		"config.shutdownGrace=1m":                                                         {fails: true, has: []string{"shutdownGrace"}},
		"config.phases[0].match[0].namespaces=a":                                          {fails: true, has: []string{"namespaces"}},
	} {
		out, err := render(values)
		if (err != nil) != test.fails || !test.fails && strings.Count(out, "privileged: true") != 1 {
			t.Errorf("%s: got the error %v, want one: %t, and one privileged container; in:\n%s", values, err, test.fails, out)
		}
		for _, want := range test.has {
			if !strings.Contains(out, want) {
				t.Errorf("%s: no %q in:\n%s", values, want, out)
			}
		}
		for _, unwanted := range test.lacks {
			if strings.Contains(out, unwanted) {
				t.Errorf("%s: got %q, want none, in:\n%s", values, unwanted, out)
			}
		}
	}
}
