package config

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"gracebridge/grace"
)

func TestFilesAsEditorsSaveThem(t *testing.T) {
	const clean = "# limits\nminGracePeriod: 5s\nlogging:\n  format: json\nlisten: unix:///run/a.sock\n"
	want := Default()
	want.MinGracePeriod, want.Logging.Format, want.Listen = 5*time.Second, "json", "/run/a.sock"
	for content, want := range map[string]Config{
		clean:                                   want,
		"\ufeff" + clean:                        want,
		strings.ReplaceAll(clean, "\n", "\r\n"): want,
		"---\n" + clean + "---\n":               want,
		"":                                      Default(),
		"\ufeff":                                Default(),
		"# nothing\r\n":                         Default(),
		"keepRunning:\ninhibit: no\n":           Default(),
		"logging:\n":                            Default(),
		"shutdownGracePeriod: 0s":               Default(),
		"metricsAddress: off\nlisten: off":      Default(),
		"nodeName: !!str\nretention.reports.maxCount: 50":                 Default(),
		strings.Replace(clean, "logging:\n  format", "logging.format", 1): want,
		clean + "logging.level: info":                                     want,
	} {
		if got, err := Parse([]byte(content), Detected{}); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v", content, got, err)
		}
	}
}

func TestErrorsNameTheKeyAndWhatWasExpected(t *testing.T) {
	for content, want := range map[string]string{
		"\nminGracePriod: 5s":                                      `line 2: "minGracePriod": unknown key, expected one of apiServerTimeout, approveAzureEvents,`,
		"logging: {colour: red}":                                   `"logging.colour": unknown key, expected one of format, level`,
		"minGracePeriod: -5s":                                      `minGracePeriod: expected a duration that is not negative, got "-5s"`,
		"minGracePeriod: 5":                                        "minGracePeriod: expected a duration such as",
		"minGracePeriod: 1ns":                                      "minGracePeriod: expected a duration of at least",
		"minGracePeriod: [1s]":                                     "minGracePeriod: expected a single value",
		"minGracePeriod: 1m\nshutdownGracePeriod: 30s":             "minGracePeriod: expected at most shutdownGracePeriod (30s), got 1m0s",
		"runtimeUnit: containerd":                                  "runtimeUnit: expected a systemd unit name",
		"kubeletUnit: dbus.service":                                "kubeletUnit: expected a unit of",
		"listen: tcp://0.0.0.0:1":                                  "listen: expected unix:///path or /path",
		"listen: /a\ncontainerRuntimeEndpoint: /a":                 "listen: expected a socket other than",
		"gracePeriodField: -1":                                     "gracePeriodField: expected a protobuf field number",
		"minGracePeriod: 1s\nminGracePeriod: 2s":                   `line 2: mapping key "minGracePeriod" already defined`,
		"minGracePeriod: 1s\n---\nshutdownGracePeriod: 1m":         "expected one YAML document",
		"phases: [{name: a}, {name: a}]":                           "phases[1].name: expected a name that no other",
		"phases: [{name: a}, {name: b}]":                           "phases[1].match: expected rules",
		"phases: [{name: a, match: [{}]}]":                         "phases[0].match[0]: expected namespace,",
		"phases: [{name: a, match: [{minPriority: 3000000000}]}]":  "phases[0].match[0].minPriority: expected a whole number",
		"shutdownGracePeriodCriticalPods: 1h":                      "shutdownGracePeriodCriticalPods: expected the reserves to fit",
		"shutdownGracePeriodCriticalPods: 1s\nphases: [{name: a}]": `expected a phase named "critical"`,
		"keepRunning: [kubelet.service]":                           "keepRunning[0]: expected a unit that can outlive",
		"retention: {reports: {afterFinished: 30d}}":               "retention.reports.afterFinished: expected a duration such as",
		"retention: {reports: {maxCount: 0}}":                      "retention.reports.maxCount: expected at least 1",
		"MinGracePeriod: 5s":                                       `"MinGracePeriod": unknown key`,
		"Detected: {runtimeUnit: a.service}":                       `"Detected": unknown key`,
		"\ninhibit: maybe":                                         `line 2: inhibit: expected true or false, got "maybe"`,
		"keepRunning: a.service":                                   "keepRunning: expected a list",
		"keepRunning:\n- a.service\n-\n":                           "keepRunning[1]: expected a value",
		"lastCall: never":                                          "lastCall: expected a duration such as 90s, 5m or 720h, or off",
		"handOver: shutdown":                                       "handOver: expected one of powerOff, always, never",
		"handOverKinds: [CloneSet, statefulsets]":                  "handOverKinds[1]: expected a kind such as",
		"logging.colour: red":                                      `line 1: "logging.colour": unknown key, expected one of format, level`,
		"a.b-c: 1":                                                 "unknown key, expected one of apiServerTimeout",
		"logging.level: debug\nlogging: {level: info}":             `mapping key "level" already defined`,
		"phases: [{name: a, match: [{selector: !critical}]}]":      "expected quotes",
		"phases:\n- name: a\n  match:\n  - selector: !critical":    "line 4: phases[0].match[0].selector: expected quotes",
		"nri: on":                  `nri: expected "key: value" lines`,
		"logging:\n\tlevel: debug": "the file has a tab",
		"minGracePeriod=5s":        `line 1: expected "key: value" lines`,
	} {
		if _, err := Parse([]byte(content), Detected{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", content, err, want)
		}
	}
}

func TestFallBack(t *testing.T) {
	file := File{Paths: PathsUnder(t.TempDir())}
	if err := os.MkdirAll(filepath.Dir(file.Paths.Config), 0o755); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		content string
		want    time.Duration
		warning string
	}{
		{"typo: 1", 2 * time.Second, "using the defaults"},
		{"minGracePeriod: 7s", 7 * time.Second, ""},
		{"typo: 1", 7 * time.Second, "using the last good configuration"},
		{strings.Repeat("#", MaxFileSize+1), 7 * time.Second, "larger than the limit of 64 KiB"},
		{"", 2 * time.Second, ""},
		{"typo: 1", 2 * time.Second, "using the defaults"},
	} {
		if err := os.WriteFile(file.Paths.Config, []byte(step.content), 0o644); err != nil {
			t.Fatal(err)
		}
		c, err := file.LoadOrFallBack()
		if c.MinGracePeriod != step.want || (err != nil) != (step.warning != "") ||
			err != nil && (!strings.Contains(err.Error(), step.warning) || !strings.Contains(err.Error(), file.Paths.Config)) {
			t.Errorf("%.20q: got %s, %v", step.content, c.MinGracePeriod, err)
		}
		if got := file.Remember(); (got != nil) != (err != nil) {
			t.Errorf("%.20q: Remember: %v", step.content, got)
		}
	}
}

func TestOnlyTheDefaultFileIsOptional(t *testing.T) {
	file := File{Paths: PathsUnder(t.TempDir())}
	if _, err := file.Load(); err != nil {
		t.Error(err)
	}
	file.Paths.Config += ".typo"
	if _, err := file.Load(); err == nil {
		t.Error("a named file that is missing was accepted")
	}
}

// The files in testdata/released come from a node that the first release installed.
func TestFilesOfTheFirstReleaseOpenWhole(t *testing.T) {
	got, err := File{Paths: PathsUnder("testdata/released")}.Load()
	want := Config{
		MinGracePeriod: 3 * time.Second, ShutdownGracePeriod: 10 * time.Minute, ShutdownGracePeriodCriticalPods: time.Minute,
		GracePeriodField: 11, LiveReload: new(true), Inhibit: true, Listen: "/run/gracebridge/own.sock",
		KeepRunning: []grace.Unit{"iscsid.service"}, VolumeTimeout: 45 * time.Second, APIServerTimeout: 20 * time.Second,
		LatePhase: true, HandOver: AtPowerOff, DisruptionBudgetWait: 20 * time.Second, Notices: Notices{Cloud: NoCloud},
		LastCall: LastCall(10 * time.Second), NodeName: "010", MetricsAddress: "127.0.0.1:9837", RebootRequiredFile: "/run/reboot-required",
		Phases: []Phase{
			{Name: "1.10"},
			{Name: "databases", Reserve: 5 * time.Minute, Match: []Rule{{Namespace: "db", Selector: "app in (postgres, mysql)", DaemonSet: new(false)}}},
			{Name: "critical", Reserve: time.Minute, Match: []Rule{{MinPriority: new(SystemCritical)}, {Static: new(true)}}},
		},
		Chosen: Chosen{Kubeconfig: "/etc/kubernetes/own.conf"},
		Detected: Detected{
			RuntimeUnit: "containerd.service", KubeletUnit: "kubelet.service", ContainerRuntimeEndpoint: "/run/containerd/containerd.sock",
			KubeletRootDir: "/var/lib/kubelet", StaticPodPath: "/etc/kubernetes/manifests",
		},
	}
	want.NRI.Socket, want.Logging.Format, want.Logging.Level = "/run/nri/nri.sock", "json", "debug"
	want.Retention.Reports.AfterFinished, want.Retention.Reports.MaxCount = 48*time.Hour, 7
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v, %v\nwant %+v", got, err, want)
	}
}

func TestAChosenSettingOverridesADetectedOne(t *testing.T) {
	var detected Detected
	err := decode(Detected{KubeletUnit: "k3s.service", Kubeconfig: "/detected", StaticPodPath: "/a: #b"}.Text(), &detected)
	c, parseErr := Parse([]byte("kubeconfig: /chosen"), detected)
	want := Machine{KubeletUnit: "k3s.service", Kubeconfig: "/chosen", StaticPodPath: "/a: #b", KubeletRootDir: "/var/lib/kubelet"}
	if got := c.Machine(); err != nil || parseErr != nil || got != want {
		t.Errorf("got %+v, %v, %v", got, err, parseErr)
	}
}

func TestTheLastCallCanBeTurnedOff(t *testing.T) {
	for text, want := range map[string]time.Duration{"": 10 * time.Second, "30s": 30 * time.Second, "off": 0, "false": 0, "0s": 0} {
		if c, err := Parse([]byte("lastCall: "+text), Detected{}); err != nil || time.Duration(c.LastCall) != want {
			t.Errorf("%q: got %s, %v", text, time.Duration(c.LastCall), err)
		}
	}
}

func TestASecretURLIsNeverQuoted(t *testing.T) {
	for _, text := range []string{"notify: {url: 'ftp://a/hunter2'}", "notify: https://a/hunter2", "notify: {url: [https://a/hunter2]}", "notify: {url:https://a/hunter2}"} {
		if _, err := Parse([]byte(text), Detected{}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", text, err)
		}
	}
	if got := HideURLs("+notify: {url: 'HTTPS://a/hunter2'}"); got != "+notify: {url: 'HTTPS://(hidden)'}" {
		t.Error(got)
	}
}

func TestADamagedDetectedFileCostsNoSetting(t *testing.T) {
	file := File{Paths: PathsUnder(t.TempDir())}
	if err := errors.Join(
		os.MkdirAll(filepath.Dir(file.Paths.Config), 0o755), os.WriteFile(file.Paths.Detected(), Detected{KubeletUnit: "k3s.service"}.Text(), 0o644), file.Remember(),
		os.WriteFile(file.Paths.Config, []byte("minGracePeriod: 7s"), 0o644), os.WriteFile(file.Paths.Detected(), []byte("\x00\x00{"), 0o644),
	); err != nil {
		t.Fatal(err)
	}
	c, err := file.LoadOrFallBack()
	if !errors.Is(err, ErrDetected) || c.MinGracePeriod != 7*time.Second || c.Machine().KubeletUnit != "k3s.service" {
		t.Errorf("got %s, %s and the error %v; want 7s, k3s.service and ErrDetected", c.MinGracePeriod, c.Machine().KubeletUnit, err)
	}
}

func TestTheKeysOfLaterReleasesOpenWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/0.1.0.yaml")
	if err != nil {
		t.Fatal(err)
	}
	got, err := Parse(stored, Detected{})
	want := Default()
	want.LastCall, want.LatePhase, want.RemoteControl = LastCall(5*time.Second), false, true
	want.HandOver, want.HandOverKinds, want.DisruptionBudgetWait = Always, []Kind{"CloneSet.apps.kruise.io"}, 2*time.Minute
	want.Notices = Notices{
		Cloud: AWS, Endpoint: "http://127.0.0.1:8080", DrainOnRebalance: true, ApproveAzure: true, GooglePreemption: 2 * time.Minute,
	}
	want.PlatformGracePeriod, want.Notify.URL = 90*time.Second, "http://127.0.0.1:8081/hook"
	want.Phases = []Phase{{Name: "workloads"}, {Name: "storage", Match: []Rule{{Role: Storage}}}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestAChoiceMayBeWrittenInAnyCase(t *testing.T) {
	got, err := Parse([]byte("handOver: poweroff\nnotices: AWS\nloadBalancerWait: 30s"), Detected{})
	if err != nil || got.HandOver != AtPowerOff || got.Notices.Cloud != AWS || got.LoadBalancerWait != 30*time.Second {
		t.Errorf("got %+v, %v", got, err)
	}
}
