package doctor

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/bridge/survey"
	"gracebridge/internal/node/host"
	"gracebridge/internal/node/notice"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
)

func pod(name, container string) plan.Pod {
	return plan.Pod{Name: name, UID: name, Containers: []plan.Container{{Name: container, Asked: 30 * time.Second}}}
}

func (f *Facts) replan() {
	planner, _ := plan.NewPlanner(f.Config)
	f.Pods.Value.Plan = planner.Plan(f.Pods.Value.Live, nil, f.Config.ShutdownGracePeriod, f.Pods.Value.Limits)
}

// healthy has a database whose volume a CSI driver serves.
func healthy() Facts {
	f := Facts{Config: config.Default()}
	f.Node.Value = host.Layout{Runtime: grace.CRIO, CgroupDriver: "systemd", Kubelet: &host.Kubelet{}}
	f.Node.Value.Kubelet.ContainerRuntimeEndpoint = "unix:///run/gracebridge/run/crio/crio.sock"
	f.Units.Value = Units{DaemonActive: true, DrainActive: true}
	f.First.Value, f.Pods.Value.Limits = First{Active: true, Ordered: true}, plan.Limits{ForcedAfter: 30 * time.Minute}
	f.Containers.Value = []survey.Container{{Scope: "crio-ab.scope", Asked: new(term.Seconds(0)), Protected: true}}
	f.Pods.Value.Live = []plan.Pod{pod("database", "main"), pod("csi", "node-driver-registrar")}
	f.Pods.Value.Live[1].DaemonSet = true
	f.KubectlUnits.Value, f.Installed.KubectlUnits = []grace.Unit{"own-drain.service"}, []grace.Unit{"own-drain.service"}
	f.VolumeUsers.Value = map[string]bool{"database": true}
	f.LastReport.Value = &report.Report{Outcome: report.Completed, Pods: []*report.Pod{{Containers: []*report.Container{{Outcome: report.Finished}}}}}
	f.replan()
	return f
}

func found(f Facts) (codes []string) {
	for _, r := range Judge(f) {
		if r.Verdict == Warn || r.Verdict == Fail {
			codes = append(codes, r.Code)
		}
	}
	return codes
}

func TestEachCheckFiresAlone(t *testing.T) {
	if results := Judge(healthy()); slices.ContainsFunc(results, func(r Result) bool { return r.Verdict != Pass }) || !Protected(results) {
		t.Errorf("a healthy node: %v", results)
	}
	faults := map[string]func(*Facts){
		"unsupported-system":   func(f *Facts) { f.System.Unsupported = "it has no systemd" },
		"cluster-unreachable":  func(f *Facts) { f.CordonLeft.Err = errors.New("unauthorized") },
		"runtime-unreachable":  func(f *Facts) { f.Node.Err = errors.New("down") },
		"proxy-unreachable":    func(f *Facts) { f.ProxyErr = errors.New("down") },
		"no-way-in":            func(f *Facts) { f.Units.Value.DaemonActive = false },
		"scopes-differ":        func(f *Facts) { f.Containers.Value[0].Protected = false },
		"drain-inactive":       func(f *Facts) { f.Units.Value.DrainActive = false },
		"drain-misordered":     func(f *Facts) { f.Units.Value.DrainLacks = []string{"not before kubelet.service"} },
		"ordering-cycle":       func(f *Facts) { f.Cycle.Value = []grace.Unit{"a.service"} },
		"kubelet-unit-missing": func(f *Facts) { f.Units.Value.KubeletMissing = true },
		"cgroupfs-driver":      func(f *Facts) { f.Node.Value.CgroupDriver = "cgroupfs" },
		"cgroup-v1":            func(f *Facts) { f.Node.Value.CgroupV1 = true },
		"budget-too-long":      func(f *Facts) { f.Config.ShutdownGracePeriod = time.Hour },
		"pods-cut-short":       func(f *Facts) { f.Config.ShutdownGracePeriod = 20 * time.Second },
		"kubelet-no-inhibitor": func(f *Facts) { f.Node.Value.Kubelet.ShutdownGracePeriod.Duration = time.Hour },
		"kubelet-cuts-short": func(f *Facts) {
			f.Pods.Value.Limits.Kubelet = []plan.KubeletLevel{{Time: 20 * time.Second}}
		},
		"kubelet-limits-unknown": func(f *Facts) { f.Pods.Value.Limits.KubeletUnread = errors.New("no such file") },
		"kubelet-shutdown-back": func(f *Facts) {
			f.Installed.ReplacedKubeletShutdown, f.Pods.Value.Limits.Kubelet = true, []plan.KubeletLevel{{Time: 2 * time.Minute}}
		},
		"kubectl-at-shutdown":  func(f *Facts) { f.Installed.KubectlUnits = nil },
		"cannot-list-nodes":    func(f *Facts) { f.PeersHidden.Value = true },
		"drain-not-first":      func(f *Facts) { f.First.Value.Ordered = false },
		"shutdown-rival":       func(f *Facts) { f.First.Value.Rivals = []string{"kill-all.service"} },
		"stop-signal-ignored":  func(f *Facts) { f.Pods.Value.Live[0].Containers[0].IgnoresStopSignal = true },
		"wildcard-annotations": func(f *Facts) { f.RuntimeConfig.Value.Wildcards = []string{"*"} },
		"crio-socket-name":     func(f *Facts) { f.Node.Value.Kubelet.ContainerRuntimeEndpoint = "/run/gracebridge/cri.sock" },
		"storage-phase":        func(f *Facts) { f.Pods.Value.Live[1].DaemonSet = false },
		"notices-off":          func(f *Facts) { f.Cloud = config.AWS },
		"notices-failing": func(f *Facts) {
			f.Notices = notice.Status{Cloud: config.AWS, Problems: map[string]string{"spot": "down"}}
		},
		"notice-received": func(f *Facts) {
			f.Notices.Notices = []notice.Entry{{Notice: notice.Notice{ID: "a", Deadline: time.Now().Add(time.Hour)}}}
		},
		"platform-time-unknown": func(f *Facts) { f.Platform.Cloud = "AWS" },
		"node-drained":          func(f *Facts) { f.Drained = true },
		"cordon-left":           func(f *Facts) { f.CordonLeft.Value = true },
		"killed-last-time":      func(f *Facts) { f.LastReport.Value.Pods[0].Containers[0].Outcome = report.Killed },
	}
	manual, err := os.ReadFile("../../../docs/troubleshooting.md")
	if err != nil {
		t.Error(err)
	}
	for _, c := range checks {
		f := healthy()
		faults[c.code](&f)
		f.replan()
		if got := found(f); !slices.Equal(got, []string{c.code}) || Protected(Judge(f)) != (c.verdict == Warn) {
			t.Errorf("%s: found %v", c.code, got)
		}
		if got := Condition(f); (got.Reason == c.code && got.Status == "False") != (c.verdict == Fail) || (got.Status == "True") != (c.verdict == Warn) {
			t.Errorf("%s: the condition is %+v", c.code, got)
		}
		if last, _ := Diagnose(f).Conclusion(); last == "The node is protected." || strings.Contains(last, "cut short") != (c.code == "pods-cut-short") {
			t.Errorf("%s: the last line is %q", c.code, last)
		}
		if !strings.Contains(string(manual), "`"+c.code+"` | "+string(c.verdict)) {
			t.Errorf("%s is not in the manual", c.code)
		}
	}
}

func TestWhatIsNotKnownIsNotProtected(t *testing.T) {
	f := healthy()
	f.Units = Fact[Units]{Err: errors.New("no systemd")}
	if codes := found(f); codes != nil || Protected(Judge(f)) || Condition(f).Status != "Unknown" {
		t.Errorf("found %v, or took the node for protected", codes)
	}
}

func TestANodeThatLacksOnlyAReload(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Facts)
		want   bool
	}{
		"liveReload is off":                {func(*Facts) {}, true},
		"the drain's order is pending too": {func(f *Facts) { f.Units.Value.DrainLacks, f.Units.Value.DrainOutdated = []string{"x"}, true }, true},
		"liveReload is on":                 {func(f *Facts) { f.MayReload = true }, false},
		"a scope has no drop-in":           {func(f *Facts) { f.Containers.Value[0].State = survey.Differs }, false},
		"the drain's order is wrong":       {func(f *Facts) { f.Units.Value.DrainLacks = []string{"x"} }, false},
		"the drain unit is not active":     {func(f *Facts) { f.Units.Value.DrainActive = false }, false},
	} {
		f := healthy()
		f.Containers.Value[0].Protected, f.Containers.Value[0].State = false, survey.PendingReload
		c.change(&f)
		d := Diagnose(f)
		if last, _ := d.Conclusion(); d.Protected || d.ProtectedAfterReload != c.want || strings.Contains(last, "next boot or reload") != c.want {
			t.Errorf("%s: %s", name, last)
		}
	}
}
