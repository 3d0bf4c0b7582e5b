package shim

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/testkit/fakeruntime"
	"gracebridge/oci"
)

func varintField(number protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), value)
}

func withUnknown[M proto.Message](message M, fields ...[]byte) M {
	message.ProtoReflect().SetUnknown(bytes.Join(fields, nil))
	return message
}

func createRequest(sandboxID, seconds string) *runtimeapi.CreateContainerRequest {
	return &runtimeapi.CreateContainerRequest{
		PodSandboxId: sandboxID,
		Config:       &runtimeapi.ContainerConfig{Annotations: map[string]string{grace.TerminationKey: seconds}},
	}
}

func rewritten[M proto.Message](t testing.TB, rewrite func(*Proxy, grace.Runtime, *frame) func(*frame), message M) M {
	data, err := proto.Marshal(message)
	check(t, err)
	f := raw(data)
	rewrite(&Proxy{bridge: Bridge{Log: quietLog()}, field: 9}, grace.Containerd, f)
	result := proto.CloneOf(message)
	if !f.decode(result) {
		t.Fatal("the rewritten request does not decode")
	}
	return result
}

func TestFirstClassFieldWinsAndIsRemoved(t *testing.T) {
	newer := varintField(999, 7)
	request := withUnknown(createRequest("ab", "30"), newer)
	request.SandboxConfig = withUnknown(&runtimeapi.PodSandboxConfig{Windows: &runtimeapi.WindowsPodSandboxConfig{}}, varintField(9, 88), newer)

	want := proto.CloneOf(request)
	withUnknown(want.SandboxConfig, newer)
	maps.Copy(want.Config.Annotations, map[string]string{
		grace.FieldKey:             "88",
		oci.TimeoutKey:             "uint64 88000000",
		oci.DefaultDependenciesKey: "true",
		oci.AfterKey:               "['cri-containerd-ab.scope','dbus.service','containerd.service']",
		oci.BeforeKey:              "['gracebridge-drain.service','kubelet.service']",
	})
	if got := rewritten(t, (*Proxy).createContainer, request); !proto.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func TestSandboxIsAnnotatedOnlyWithAGracePeriod(t *testing.T) {
	for want, config := range map[string]*runtimeapi.PodSandboxConfig{
		"":                {Hostname: "a"},
		"uint64 88000000": withUnknown(&runtimeapi.PodSandboxConfig{}, varintField(9, 88)),
		"uint64 2000000":  withUnknown(&runtimeapi.PodSandboxConfig{}, varintField(9, 1<<64-1)),
		"uint64 45000000": {Labels: map[string]string{grace.TerminationKey: "45"}},
	} {
		got := rewritten(t, (*Proxy).runPodSandbox, &runtimeapi.RunPodSandboxRequest{Config: config}).GetConfig()
		if got.Annotations[oci.TimeoutKey] != want || (len(got.Annotations) == 0) != (want == "") || len(got.ProtoReflect().GetUnknown()) > 0 {
			t.Errorf("got %v, want timeout %q", got, want)
		}
	}
}

func TestOrderWithoutGracePeriodOrPodText(t *testing.T) {
	got := rewritten(t, (*Proxy).createContainer, createRequest("x','evil", "soon")).GetConfig().GetAnnotations()
	if got[oci.TimeoutKey] != "" || got[oci.AfterKey] != "['dbus.service','containerd.service']" {
		t.Errorf("got %v", got)
	}
}

func TestRequestIsNotGrownPastTheRuntimesLimit(t *testing.T) {
	request := createRequest("ab", "30")
	request.Config.Command = []string{strings.Repeat("x", 16<<20-100)}
	if got := rewritten(t, (*Proxy).createContainer, request); !proto.Equal(got, request) {
		t.Errorf("it grew to %d bytes", proto.Size(got))
	}
}

func TestDropInsFollowTheirContainers(t *testing.T) {
	for name, prefix := range map[string]string{"containerd": "cri-containerd-", "cri-o": "crio-"} {
		r := newRig(t, &fakeruntime.Runtime{Name: name}, nil)
		create := func(sandbox string) string {
			created, err := r.client.CreateContainer(t.Context(), createRequest(sandbox, "88"))
			check(t, err)
			return created.GetContainerId()
		}
		dir := func(id string) string { return filepath.Join(r.dropIns.Dir, prefix+id+".scope.d") }
		first, second, other := create("ab"), create("ab"), create("abc")

		content, err := os.ReadFile(filepath.Join(dir(first), "50-gracebridge.conf"))
		check(t, err)
		if !bytes.Contains(content, []byte("TimeoutStopSec=88000000us\n")) || !bytes.Contains(content, []byte("After="+prefix+"ab.scope\n")) {
			t.Errorf("%s: the drop-in is\n%s", name, content)
		}
		requireGone := func(id string, want bool) {
			t.Helper()
			if _, err := os.Stat(dir(id)); os.IsNotExist(err) != want {
				t.Errorf("%s: gone: want %t, got error %v", name, want, err)
			}
		}
		_, err = r.client.RemoveContainer(t.Context(), &runtimeapi.RemoveContainerRequest{ContainerId: first})
		check(t, err)
		requireGone(first, true)
		requireGone(second, false)
		_, err = r.client.RemovePodSandbox(t.Context(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: "ab"})
		check(t, err)
		requireGone(second, true)
		requireGone(other, false)
	}
}

func TestContainerIsCreatedWhenItsDropInCannotBe(t *testing.T) {
	r := newRig(t, &fakeruntime.Runtime{}, nil)
	_, err := r.client.Version(t.Context(), &runtimeapi.VersionRequest{})
	check(t, err)
	check(t, os.RemoveAll(r.dropIns.Dir))
	_, err = r.client.CreateContainer(t.Context(), createRequest("ab", "88"))
	check(t, err)
}

// FuzzRewrite holds both rewriters to changing only our keys and the first-class field.
func FuzzRewrite(f *testing.F) {
	sandbox := withUnknown(&runtimeapi.PodSandboxConfig{Annotations: map[string]string{"a": "b"}}, varintField(9, 88), varintField(77, 1))
	create := createRequest("ab", "30")
	create.SandboxConfig = sandbox
	for _, seed := range []proto.Message{create, createRequest("", "x"), &runtimeapi.RunPodSandboxRequest{Config: sandbox}} {
		data, err := proto.Marshal(seed)
		check(f, err)
		f.Add(data)
		f.Add(data[:len(data)-1])
	}
	proxy := &Proxy{bridge: Bridge{Log: quietLog()}, field: 9}
	f.Fuzz(func(t *testing.T, data []byte) {
		requireOnlyOursChanged(t, data, proxy.createContainer, func() *runtimeapi.CreateContainerRequest { return new(runtimeapi.CreateContainerRequest) },
			func(r *runtimeapi.CreateContainerRequest) (map[string]string, *runtimeapi.PodSandboxConfig) {
				return r.GetConfig().GetAnnotations(), r.GetSandboxConfig()
			})
		requireOnlyOursChanged(t, data, proxy.runPodSandbox, func() *runtimeapi.RunPodSandboxRequest { return new(runtimeapi.RunPodSandboxRequest) },
			func(r *runtimeapi.RunPodSandboxRequest) (map[string]string, *runtimeapi.PodSandboxConfig) {
				return r.GetConfig().GetAnnotations(), r.GetConfig()
			})
	})
}

func requireOnlyOursChanged[M proto.Message](t *testing.T, data []byte, rewrite func(grace.Runtime, *frame) func(*frame),
	blank func() M, parts func(M) (map[string]string, *runtimeapi.PodSandboxConfig),
) {
	before, after, request := blank(), blank(), raw(bytes.Clone(data))
	rewrite(grace.Containerd, request)
	if proto.Unmarshal(data, before) != nil {
		if !bytes.Equal(request.data.Materialize(), data) {
			t.Fatal("changed a request that does not decode")
		}
		return
	}
	if !request.decode(after) {
		t.Fatal("the rewritten request does not decode")
	}
	for _, message := range []M{before, after} {
		annotations, sandbox := parts(message)
		cri.TakeGracePeriodField(sandbox, 9)
		for _, key := range []string{oci.TimeoutKey, "org.systemd.property.TimeoutStopSec", oci.DefaultDependenciesKey, oci.AfterKey, oci.BeforeKey, grace.FieldKey} {
			delete(annotations, key)
		}
	}
	if !proto.Equal(before, after) {
		t.Fatalf("before %v\nafter  %v", before, after)
	}
}

func TestNoDropInIsWrittenWhereTheSettingsArriveWithoutOne(t *testing.T) {
	yes := func() bool { return true }
	for name, test := range map[string]struct {
		proxy             *Proxy
		annotates, writes bool
	}{
		"a stock containerd":   {&Proxy{}, true, true},
		"annotations pass":     {&Proxy{AnnotationsPass: yes}, true, false},
		"the plugin sets them": {&Proxy{NRIConnected: yes}, false, false},
	} {
		request := createRequest("ab", "30")
		request.SandboxConfig = withUnknown(&runtimeapi.PodSandboxConfig{}, varintField(9, 88))
		data, err := proto.Marshal(request)
		check(t, err)
		f, p := raw(data), test.proxy
		p.bridge, p.field = Bridge{Log: quietLog()}, 9
		writes := p.createContainer(grace.Containerd, f) != nil
		if !f.decode(request) || writes != test.writes || oci.Annotated(request.Config.Annotations) != test.annotates || request.Config.Annotations[grace.FieldKey] != "88" {
			t.Errorf("%s: got a drop-in: %t, and the annotations %v; want %+v, and the field's value", name, writes, request.Config.Annotations, test)
		}
	}
}
