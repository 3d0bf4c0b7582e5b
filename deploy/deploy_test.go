package deploy

import (
	"flag"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/node/host"
)

var update = flag.Bool("update", false, "write the generated files")

func TestDropInsAreWhatTheCodeRenders(t *testing.T) {
	defaults := config.Default()
	files := bridge.PrefixDropIns(defaults.Policy())
	maps.Copy(files, DrainFirstDropIns())
	files[DrainOrderDropIn] = DrainOrder(defaults)
	for name, want := range files {
		requireCurrent(t, filepath.Join("systemd", name), want)
	}
}

func requireCurrent(t *testing.T, path string, want []byte) {
	t.Helper()
	if *update {
		if err := os.WriteFile(path, want, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); string(got) != string(want) {
		t.Errorf("%s: got %q, %v; want %q; run go test ./deploy -update", path, got, err, want)
	}
}

func TestUnitsAreTiedByOrderingAlone(t *testing.T) {
	units, _ := filepath.Glob("systemd/gracebridge*.s*[et]")
	if len(units) != 5 {
		t.Fatalf("found %v", units)
	}
	for _, unit := range units {
		text, _ := os.ReadFile(unit)
		for _, dependency := range regexp.MustCompile(`(?m)^(Requires|Requisite|RequiredBy|BindsTo|PartOf|Conflicts)=.*`).FindAllString(string(text), -1) {
			// Every unit with default dependencies has the first, and the second ties two of our own.
			if dependency != "Conflicts=shutdown.target" && dependency != "PartOf=gracebridge-drain.service" {
				t.Errorf("%s has %s", unit, dependency)
			}
		}
	}
}

func TestDrainIsNeverBothAfterAndBeforeKubelet(t *testing.T) {
	unit, _ := Files.ReadFile("systemd/gracebridge-drain.service")
	for _, kubelet := range host.DistributionUnits() {
		for _, runtime := range []grace.Unit{"", "containerd.service", kubelet} {
			text := append(DrainOrder(config.Config{Chosen: config.Chosen{KubeletUnit: kubelet, RuntimeUnit: runtime}}), unit...)
			has := func(key string) bool { return regexp.MustCompile(`(?m)^` + key + `=.*` + string(kubelet)).Match(text) }
			if both := runtime == kubelet; has("After") != both || has("Before") == both {
				t.Errorf("kubelet in %s, the runtime in %q:\n%s", kubelet, runtime, text)
			}
		}
	}
}

func TestTheChartHasTheSameRolesAndPolicy(t *testing.T) {
	const remoteControl = `include "gracebridge.remoteControl" .`
	named := strings.NewReplacer("ame: gracebridge-", `ame: {{ include "gracebridge.prefix" . }}-`)
	for name, file := range map[string]struct{ condition, text string }{
		"rbac":          {"(.Values.rbac).create", RBAC},
		"operator-role": {"or (.Values.autoReboot).enabled (and (.Values.rbac).create (" + remoteControl + "))", OperatorRole},
		// An upgrade that reuses an older release's values has none for this.
		"request-policy": {`and (ne (toString .Values.requestPolicy) "false") (` + remoteControl + ")", RequestPolicy},
	} {
		want := "{{- if " + file.condition + " }}\n" + named.Replace(file.text) + "{{- end }}\n"
		requireCurrent(t, "helm/gracebridge/templates/"+name+".yaml", []byte(want))
	}
}
