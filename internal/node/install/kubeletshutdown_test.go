package install

import (
	"strings"
	"testing"

	"gracebridge/grace"
)

const kopsSettings = "shutdownGracePeriod:   30s\r\nshutdownGracePeriodCriticalPods: 10s\r\n"

func (f *fixture) kubeletText() string { return f.files()[f.Paths.Host(kubeletFile)] }

func withKubeletShutdown(t *testing.T) *fixture {
	f := newFixture(t)
	f.write(kubeletFile, f.kubeletText()+kopsSettings)
	return f
}

func TestTheProxyAndKubeletsShutdownChangeInAnyOrder(t *testing.T) {
	f := withKubeletShutdown(t)
	before, original := f.files(), f.kubeletText()
	for i, step := range []struct {
		options           Options
		proxy, shutdownOn bool
		restarts          bool
	}{
		{Options{}, false, true, false},
		{Options{ReplaceKubeletShutdown: new(true)}, false, false, true},
		{Options{}, false, false, false},
		{Options{Mode: Proxy}, true, false, true},
		{Options{ReplaceKubeletShutdown: new(false)}, true, true, true},
		{Options{Mode: Auto, ReplaceKubeletShutdown: new(true)}, false, false, true},
	} {
		f.manager.Orders = nil
		check(t, f.install(t.Context(), step.options))
		text, restarted := f.kubeletText(), strings.Contains(strings.Join(f.manager.Orders, ","), "restart kubelet")
		if strings.Contains(text, "gracebridge/cri.sock") != step.proxy || strings.Contains(text, "shutdownGrace") != step.shutdownOn ||
			restarted != step.restarts || !strings.Contains(text, "# as typed") {
			t.Fatalf("after step %d kubelet was restarted: %t, and has:\n%s", i, restarted, text)
		}
		if i == 0 && (text != original || !strings.Contains(f.out.String(), "--replace-kubelet-shutdown")) {
			t.Errorf("a plain install changed kubelet, or did not name the flag:\n%s", &f.out)
		}
	}
	check(t, f.Uninstall(t.Context(), false))
	f.requireFiles(before)
}

func TestKubeletGetsItsShutdownBackIfItDoesNotComeUp(t *testing.T) {
	f := withKubeletShutdown(t)
	before := f.files()
	f.manager.Crashing = func(grace.Unit) bool { return !strings.Contains(f.kubeletText(), kopsSettings) }
	f.requireError(f.install(t.Context(), Options{ReplaceKubeletShutdown: new(true)}), "The node is as it was")
	f.requireFiles(before)
}

func TestUninstallKeepsLaterChangesToKubeletsFile(t *testing.T) {
	f := withKubeletShutdown(t)
	check(t, f.install(t.Context(), Options{ReplaceKubeletShutdown: new(true)}))
	f.write(kubeletFile, f.kubeletText()+"maxPods:   9\n")
	f.manager.Refuse("restart kubelet.service")
	check(t, f.install(t.Context(), Options{}))
	f.manager.Refuse()
	check(t, f.Uninstall(t.Context(), false))
	if text := f.kubeletText(); !strings.HasSuffix(text, "maxPods: 9\nshutdownGracePeriod: 30s\nshutdownGracePeriodCriticalPods: 10s\n") {
		t.Error(text)
	}
}

func TestOnlyTheShutdownSettingsGo(t *testing.T) {
	for before, want := range map[string]string{
		"\ufeffa: 010 # why\nshutdownGracePeriodByPodPriority:\n- priority: 0\n  shutdownGracePeriodSeconds: 9\nb: 'no'\n": "a: 010 # why\nb: 'no'\n",
		"{\n\t\"a\": {\"b\": 2000000000},\n\t\"shutdownGracePeriod\": \"2m30s\"\n}":                                        "{\n    \"a\": {\n        \"b\": 2000000000\n    }\n}\n",
		"a:   1": "a:   1",
		"shutdownGracePeriod: &time 30s\nsyncFrequency: *time\n": "",
	} {
		if got, err := withoutShutdownKeys([]byte(before)); want != "" && string(got) != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v", before, got, err)
		}
	}
}
