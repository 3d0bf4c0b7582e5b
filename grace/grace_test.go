package grace

import (
	"math"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestPrecedence(t *testing.T) {
	container := Metadata{
		Annotations: map[string]string{FieldKey: "1", DeletionKey: "2", TerminationKey: "3"},
		Labels:      map[string]string{DeletionKey: "4", TerminationKey: "5"},
	}
	// A pod's author chooses the sandbox's keys, so only one of them counts.
	sandbox := Metadata{
		Annotations: map[string]string{TerminationKey: "6", DeletionKey: "99", FieldKey: "99"},
		Labels:      map[string]string{TerminationKey: "7"},
	}
	for i, next := range []place{
		{container.Annotations, FieldKey, Field},
		{container.Annotations, DeletionKey, ContainerAnnotation},
		{container.Annotations, TerminationKey, ContainerAnnotation},
		{container.Labels, DeletionKey, ContainerLabel},
		{container.Labels, TerminationKey, ContainerLabel},
		{sandbox.Annotations, TerminationKey, SandboxAnnotation},
		{sandbox.Labels, TerminationKey, SandboxLabel},
	} {
		want := Period{time.Duration(i+1) * time.Second, next.source}
		if got, err := OfContainer(container, sandbox); got != want || err != nil {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
		delete(next.values, next.key)
	}
	if got, err := OfContainer(container, sandbox); got.Known() || err != nil {
		t.Errorf("with nothing left: got %v, %v", got, err)
	}
}

func TestTimeout(t *testing.T) {
	for text, want := range map[string]struct {
		timeout time.Duration
		warning bool
	}{
		"88":                     {88 * time.Second, false},
		"0":                      {DefaultMinimum, false},
		"-5":                     {DefaultMinimum, true},
		"-999999999999999999999": {DefaultMinimum, true},
		"86400":                  {DefaultMaximum, false},
		"9223372036854775807":    {DefaultMaximum, false},
		"999999999999999999999":  {DefaultMaximum, false},
		"":                       {0, true},
		"30s":                    {0, true},
		"1.5":                    {0, true},
		"999999999999999999999x": {0, true},
	} {
		period, err := OfContainer(Metadata{Annotations: map[string]string{TerminationKey: text}}, Metadata{})
		if got := (Policy{}).Settings(Containerd, period, ID{}).Timeout; got != want.timeout || (err != nil) != want.warning {
			t.Errorf("%q: got %s, %v; want %+v", text, got, err, want)
		}
	}
	if got := Seconds(math.MaxInt64); got < 200*365*24*time.Hour {
		t.Errorf("Seconds wrapped around to %s", got)
	}
}

func TestOrder(t *testing.T) {
	sandbox := ID{"ab"}
	for name, c := range map[string]struct {
		got, want Settings
	}{
		"container": {
			Policy{}.Settings(Containerd, Period{}, sandbox),
			Settings{After: []Unit{"cri-containerd-ab.scope", "dbus.service", "containerd.service"}, Before: []Unit{DrainUnit, "kubelet.service"}},
		},
		"sandbox on CRI-O": {
			Policy{KubeletUnit: "k.service"}.Settings(CRIO, Period{}, ID{}),
			Settings{After: []Unit{"dbus.service", "crio.service"}, Before: []Unit{DrainUnit, "k.service"}},
		},
		"one unit is both": {
			Policy{RuntimeUnit: "k3s.service", KubeletUnit: "k3s.service"}.Settings(Containerd, Period{}, sandbox),
			Settings{After: []Unit{"cri-containerd-ab.scope", "dbus.service"}, Before: []Unit{DrainUnit}},
		},
	} {
		if !reflect.DeepEqual(c.got, c.want) {
			t.Errorf("%s: got %v, want %v", name, c.got, c.want)
		}
	}
}

func TestNames(t *testing.T) {
	for _, name := range []string{"", "a", ".service", "a.conf", "a b.service", "a'.service", "a\n.service", `a\x2d.mount`, "a@.service", "../a.service", "%n.service", strings.Repeat("a", 250) + ".service"} {
		if _, err := ParseUnit(name); err == nil {
			t.Errorf("ParseUnit accepted %q", name)
		}
	}
	if _, err := ParseUnit("snap.k8s.daemon-x@1.service"); err != nil {
		t.Error(err)
	}
	for _, id := range []string{"", "../a", "a/b", "AB", "a b", "a'a", strings.Repeat("a", 129)} {
		if _, err := ParseID(id); err == nil {
			t.Errorf("ParseID accepted %q", id)
		}
	}
	for name, want := range map[string]bool{
		"crio-ab.scope": true, "cri-containerd-ab.scope": true,
		"crio-conmon-ab.scope": false, "crio-.scope": false, "ab.scope": false, "crio-ab": false, "docker-ab.scope": false,
	} {
		if _, _, got := ParseScope(name); got != want {
			t.Errorf("ParseScope(%q): got %t", name, got)
		}
	}
}
