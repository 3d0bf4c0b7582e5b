package install

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/host"
	"gracebridge/internal/testkit/stores"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyTheEndpointChanges(t *testing.T) {
	for before, want := range map[string]string{
		"a: 1\r\ncontainerRuntimeEndpoint: \"unix:///old\" # why\r\n": "a: 1\r\ncontainerRuntimeEndpoint: \"NEW\" # why\r\n",
		"containerRuntimeEndpoint: \"\"\nb: 2\n":                      "containerRuntimeEndpoint: \"NEW\"\nb: 2\n",
		"# containerRuntimeEndpoint: /old\na: 1":                      "# containerRuntimeEndpoint: /old\na: 1\ncontainerRuntimeEndpoint: NEW\n",
		`{"a":1,"containerRuntimeEndpoint":"/old"}`:                   `{"a":1,"containerRuntimeEndpoint":"NEW"}`,
		"{\n  \"a\": {}\n}":                                           "{\"containerRuntimeEndpoint\": \"NEW\",\n  \"a\": {}\n}",
	} {
		if got := string(withKey([]byte(before), "NEW")); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	for before, want := range map[string]string{
		`ARGS="--a --container-runtime-endpoint=unix:///old"`:            `ARGS="--a --container-runtime-endpoint=NEW"`,
		"ExecStart=kubelet \\\n  --container-runtime-endpoint /old \\\n": "ExecStart=kubelet \\\n  --container-runtime-endpoint NEW \\\n",
		"# --container-runtime-endpoint=/old":                            "# --container-runtime-endpoint=/old",
	} {
		if got := string(withFlag([]byte(before), "NEW")); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestRestoreKeepsWhatChangedSince(t *testing.T) {
	in := &Installer{Paths: config.PathsUnder(t.TempDir())}
	const original = "kind: KubeletConfiguration"
	path := in.Paths.Host("/config.yaml")
	check(t, os.WriteFile(path, []byte(original), 0o600))
	apply := func(wanted map[string]*file, err error) changes {
		t.Helper()
		check(t, err)
		all, err := changesTo(wanted)
		check(t, err)
		check(t, all.apply())
		return all
	}
	requireFile := func(want string) {
		t.Helper()
		got, _ := os.ReadFile(path)
		if info, _ := os.Stat(path); string(got) != want || info.Mode() != 0o600 {
			t.Errorf("got %q, %v; want %q", got, info.Mode(), want)
		}
	}

	r := record{KubeletEndpoint: "unix:///run/crio/crio.sock"}
	kubelet := &host.Kubelet{EndpointFile: "/config.yaml"}
	check(t, in.backUp(apply(in.repoint(nil, kubelet, nil, proxyEndpoint(grace.CRIO))), &r))
	apply(in.restore(transition{record: r}))
	requireFile(original)

	edits := apply(in.repoint(nil, kubelet, nil, proxyEndpoint(grace.CRIO)))
	check(t, os.WriteFile(path, append(edits[0].after.content, "maxPods: 9\n"...), 0o600))
	apply(in.restore(transition{record: r}))
	requireFile(original + "\ncontainerRuntimeEndpoint: unix:///run/crio/crio.sock\nmaxPods: 9\n")

	kubelet.Args = []string{"--container-runtime-endpoint=/from/a/script"}
	if _, err := in.repoint(nil, kubelet, []string{"/config.yaml"}, "/new"); err == nil {
		t.Error("claimed to have found the flag")
	}
}

func TestFilesOfEachMode(t *testing.T) {
	in := &Installer{Paths: config.PathsUnder("/"), Programs: Programs{Dir: "/tmp", main: []byte{0}, wrapper: []byte{0}}}
	in.CanHoldPrograms = func(string) bool { return true }
	for mode, want := range map[Mode]string{
		Proxy: "ListenStream=/run/gracebridge/run/crio/crio.sock\n",
		Hook:  `"path": "/opt/bin/gracebridge-runc"`,
	} {
		var all string
		for path, f := range in.ownFiles(mode, "/opt/bin", host.Layout{Runtime: grace.CRIO}, config.Default()) {
			all += f.text()
			if f.text() == "" {
				t.Errorf("%s is empty", path)
			}
		}
		if !strings.Contains(all, want) || strings.Contains(all, "/usr/bin/gracebridge") {
			t.Errorf("%s:\n%s", mode, all)
		}
	}
}

func TestTheHookInstallsWhereUsrIsReadOnly(t *testing.T) {
	f := emptyFixture(t)
	f.layOut(distribution{})
	f.serve("/run/crio/crio.sock", runtimeWithAPod(t, "cri-o"))
	f.write("/etc/gracebridge/config.yaml", "containerRuntimeEndpoint: "+f.Paths.Host("/run/crio/crio.sock"))
	f.CanHoldPrograms = func(dir string) bool { return !strings.HasPrefix(dir, "/usr/") }
	check(t, f.install(t.Context(), Options{Mode: Hook}))
	_, err := os.Stat(f.Paths.Host("/etc/containers/oci/hooks.d/gracebridge.json"))
	if _, usrErr := os.Stat(f.Paths.Host("/usr")); err != nil || usrErr == nil || !strings.Contains(f.out.String(), `hooks_dir = ["/usr/share/containers/oci/hooks.d", "/etc/containers/oci/hooks.d"]`) {
		t.Errorf("want the hook below /etc, nothing below /usr, and advice; got %v, %v and:\n%s", err, usrErr, &f.out)
	}
}

func TestInstallOnEKSSaysWhatTheNodeConfigNeeds(t *testing.T) {
	f := newFixture(t)
	f.manager.Units["nodeadm-config.service"] = "inactive"
	f.write(kubeletFile, "shutdownGracePeriod: 150s\nhealthzPort: 0\ncontainerRuntimeEndpoint: unix://"+f.Paths.Host("/runtime.sock"))
	check(t, f.install(t.Context(), Options{ReplaceKubeletShutdown: new(true)}))
	if !strings.Contains(f.out.String(), "kind: NodeConfig") || !Recall(f.Paths).ReplacedKubeletShutdown {
		t.Errorf("want the advice, and a record that lets doctor notice a lapse; got %+v and:\n%s", Recall(f.Paths), &f.out)
	}
}

// This is what nodes have on disk. It may be added to, and never changed.
const recordVersion1 = `{"formatVersion":1,"mode":"proxy","binDir":"/usr/local/bin","files":["/etc/systemd/system/gracebridge.service"],"running":"ab",` +
	`"kubeletUnit":"kubelet.service","kubeletEndpoint":"unix:///run/containerd/containerd.sock","kubeletFiles":{"/var/lib/kubelet/config.yaml":"cd"},` +
	`"inRuntimePath":true,"unfinished":true,"kubeletStale":true}`

func TestRecordOpensWhole(t *testing.T) {
	in := &Installer{Paths: config.PathsUnder(t.TempDir())}
	check(t, os.MkdirAll(filepath.Dir(in.recordFile()), 0o755))
	for content, wantErr := range map[string]string{recordVersion1: "", recordVersion1[:40]: "is damaged", `{"formatVersion":2}`: "needs a newer"} {
		check(t, os.WriteFile(in.recordFile(), []byte(content), 0o600))
		r, err := in.loadRecord()
		again, _ := json.Marshal(r)
		if wantErr == "" && (err != nil || string(again) != content) || wantErr != "" && (err == nil || !strings.Contains(err.Error(), wantErr)) {
			t.Errorf("%s: got %s, %v", content, again, err)
		}
	}
}

// The file in testdata is from "install --mode proxy" of the first release.
func TestARecordOfTheFirstReleaseOpensWhole(t *testing.T) {
	r, err := (&Installer{Paths: config.Paths{StateDir: "testdata"}}).loadRecord()
	check(t, err)
	in := &Installer{Paths: config.PathsUnder(t.TempDir())}
	check(t, in.saveRecord(r))
	stored, _ := os.ReadFile("testdata/install.json")
	if again, _ := os.ReadFile(in.recordFile()); string(again) != string(stored) || r.Mode != Proxy || !r.ledKubeletToProxy() {
		t.Errorf("got %s", again)
	}
}

func TestKubeletIsNeverLeftWithoutItsRuntime(t *testing.T) {
	in := &Installer{Paths: config.PathsUnder("/")}
	for _, c := range []struct {
		mode           Mode
		endpoint, want string
	}{
		{Auto, "/run/gracebridge/cri.sock", "install did not point it there"},
		{notInstalled, "/run/gracebridge/cri.sock", "install did not point it there"},
		{Proxy, "/other.sock", "would start every pod again"},
	} {
		machine := host.Layout{RuntimeUnit: "a.service", Kubelet: &host.Kubelet{}}
		machine.Kubelet.ContainerRuntimeEndpoint = c.endpoint
		plan := transition{record: record{Mode: c.mode}, config: config.Config{Chosen: config.Chosen{ContainerRuntimeEndpoint: "/runtime.sock"}}}
		if _, err := in.planEndpoint(t.Context(), &plan, machine); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestTheProxyStaysWhileKubeletMayUseIt(t *testing.T) {
	in := &Installer{Paths: config.PathsUnder("/")}
	for want, machine := range map[string]host.Layout{
		"it is not running": {ProxySocket: true},
		"unreadable":        {ProxySocket: true, Kubelet: &host.Kubelet{}, KubeletErr: errors.New("unreadable")},
	} {
		if _, err := in.planEndpoint(t.Context(), &transition{}, machine); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if _, err := in.planEndpoint(t.Context(), &transition{config: config.Config{Listen: "/own.sock"}}, host.Layout{}); err == nil {
		t.Error("took away the socket that the configuration names")
	}
}

func TestAnEditThatKubeletWouldMisreadIsRefused(t *testing.T) {
	in := &Installer{Paths: config.PathsUnder(t.TempDir())}
	for _, content := range []string{
		"a: 1\ncontainerRuntimeEndpoint:\n",
		"containerRuntimeEndpoint:\n  unix:///old\n",
		"containerRuntimeEndpoint: >-\n  unix:///old\n",
		"# {a: 1, containerRuntimeEndpoint: /old}\na: 1\n",
	} {
		check(t, os.WriteFile(in.Paths.Host("/config.yaml"), []byte(content), 0o600))
		if _, err := in.repoint(nil, &host.Kubelet{EndpointFile: "/config.yaml"}, nil, "/new"); err == nil || !strings.Contains(err.Error(), "on one line") {
			t.Errorf("%q: got %v", content, err)
		}
	}
}

func TestAKubeletThatWasOnTheProxyBeforeInstall(t *testing.T) {
	in := &Installer{Paths: config.PathsUnder(t.TempDir())}
	path := in.Paths.Host("/instance-config.yaml")
	edit := changes{{path, &file{content: []byte("a: /var/run/gracebridge/cri.sock")}, &file{content: []byte("a: unix:///run/gracebridge/cri.sock")}}}
	var plan transition
	check(t, errors.Join(edit.apply(), in.backUp(edit, &plan.record)))

	if _, err := in.planEndpoint(t.Context(), &plan, host.Layout{ProxySocket: true}); err == nil || !strings.Contains(err.Error(), "cannot tell") {
		t.Errorf("while it is stopped: got %v", err)
	}
	if _, err := in.restore(plan); err == nil {
		t.Error("restored without knowing the runtime's socket")
	}
	plan.config.Chosen.ContainerRuntimeEndpoint = "/runtime.sock"
	wanted, err := in.restore(plan)
	check(t, err)
	if wanted[path].text() != "a: unix:///runtime.sock" {
		t.Errorf("got %q", wanted[path].text())
	}
}

// Each folder in testdata/fields has a record of the release that it is named after, with every field set.
func TestEveryFieldOfEveryReleasesRecordIsKept(t *testing.T) {
	for _, release := range []string{"ebd0f39", "48c8950", "803c54c"} {
		in := &Installer{Paths: config.Paths{StateDir: "testdata/fields/" + release}}
		stored, err := os.ReadFile(in.recordFile())
		check(t, err)
		r, err := in.loadRecord()
		check(t, err)
		stores.RequireKept(t, stored, r)
	}
}
