package oci

import (
	"slices"
	"strings"
	"testing"
)

func TestParseCommandLine(t *testing.T) {
	for args, want := range map[string]CommandLine{
		"":          {},
		"--version": {},
		"--root /r --log /l --log-format json --systemd-cgroup create --bundle /b --pid-file /p id": {"create", "/b/config.json", "/l", "json"},
		"-log=/l run id -b /b":                        {"run", "/b/config.json", "/l", ""},
		"--cgroup-manager systemd create -b/b id":     {"create", "/b/config.json", "", ""},
		"restore --image-path --bundle --bundle=/b x": {"restore", "/b/config.json", "", ""},
		"create id":                        {"create", "config.json", "", ""},
		"create -b /b --config /c.json id": {"create", "/c.json", "", ""},
		"--root create state id":           {Verb: "state"},
		"exec id sh -c create --log /l":    {Verb: "exec"},
		"kill create":                      {Verb: "kill"},
		"--log":                            {},
	} {
		if got := ParseCommandLine(strings.Fields(args)); got != want {
			t.Errorf("%q: got %+v, want %+v", args, got, want)
		}
	}
}

func FuzzParseCommandLine(f *testing.F) {
	f.Add("--log\x00/l\x00create\x00-b\x00/b\x00id")
	f.Add("--\x00-\x00--root")
	f.Fuzz(func(t *testing.T, joined string) {
		args := strings.Split(joined, "\x00")
		line := ParseCommandLine(args)
		if strings.Join(args, "\x00") != joined {
			t.Fatal("changed the arguments")
		}
		if line.Verb != "" && !slices.Contains(args, line.Verb) || (line.Spec != "") != slices.Contains([]string{"create", "run", "restore"}, line.Verb) {
			t.Fatalf("got %+v", line)
		}
		if other := ParseCommandLine(append([]string{"--root", "create", "exec"}, args...)); other != (CommandLine{Verb: "exec"}) {
			t.Fatalf("as the arguments of exec: got %+v", other)
		}
	})
}
