package oci

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"gracebridge/grace"
)

const exampleSpec = `{"ociVersion": "9.9", "future": {"big": 18446744073709551615, "text": "<&>"}, "annotations": {
	"io.kubernetes.cri.container-type": "container", "io.kubernetes.cri.sandbox-id": "ab", "io.kubernetes.pod.terminationGracePeriod": "88"}}`

func TestPatchSpec(t *testing.T) {
	patched, err := PatchSpec([]byte(exampleSpec), grace.Policy{}, func(err error) { t.Error(err) })
	for _, want := range []string{`"future":{"big":18446744073709551615,"text":"<&>"}`, `"uint64 88000000"`, "'cri-containerd-ab.scope'"} {
		if err != nil || !strings.Contains(string(patched), want) {
			t.Errorf("got %s, %v; want %s in it", patched, err, want)
		}
	}
	if patched, err := PatchSpec([]byte(`{"annotations": {"nerdctl/name": "x"}}`), grace.Policy{}, nil); patched != nil || err != nil {
		t.Errorf("a container outside Kubernetes: got %s, %v", patched, err)
	}
	for _, bad := range []string{"", "null", "[]", `{"annotations": 1}`, `{"a":` + strings.Repeat("[", 1<<20)} {
		if _, err := PatchSpec([]byte(bad), grace.Policy{}, nil); err == nil {
			t.Errorf("accepted %.20q", bad)
		}
	}
}

func TestCRIOContainerIgnoresThePodsAnnotations(t *testing.T) {
	c, _ := ReadContainer(map[string]string{
		"io.kubernetes.cri-o.ContainerType": "container",
		"io.kubernetes.cri-o.SandboxID":     "ab",
		"io.kubernetes.cri-o.Annotations":   `{"` + grace.TerminationKey + `": "88"}`,
		grace.DeletionKey:                   "1",
	})
	if got := c.Settings(grace.Policy{}); got.Timeout != 88*time.Second || got.After[0] != "crio-ab.scope" {
		t.Errorf("got %+v", got)
	}
}

func FuzzPatchSpec(f *testing.F) {
	f.Add([]byte(exampleSpec))
	f.Add([]byte(`{"annotations": {"io.kubernetes.cri-o.ContainerType": "sandbox", "io.kubernetes.cri-o.Annotations": "{}"}, "a": 1e999}`))
	patch := func(spec []byte) []byte {
		patched, _ := PatchSpec(spec, grace.Policy{}, func(error) {})
		return patched
	}
	f.Fuzz(func(t *testing.T, spec []byte) {
		patched := patch(spec)
		if patched == nil {
			return
		}
		if again := patch(patched); !bytes.Equal(again, patched) {
			t.Fatalf("patched twice: %s\nonce: %s", again, patched)
		}
		if got, want := withoutOurKeys(t, patched), withoutOurKeys(t, spec); got != want {
			t.Fatalf("got %s\nwant %s", got, want)
		}
	})
}

func withoutOurKeys(t *testing.T, spec []byte) string {
	var fields map[string]json.RawMessage
	var annotations map[string]string
	if json.Unmarshal(spec, &fields) != nil || json.Unmarshal(fields["annotations"], &annotations) != nil {
		t.Fatalf("not a spec: %s", spec)
	}
	for _, key := range []string{TimeoutKey, timeoutAliasKey, DefaultDependenciesKey, AfterKey, BeforeKey} {
		delete(annotations, key)
	}
	fields["annotations"], _ = json.Marshal(annotations)
	text, _ := json.Marshal(fields)
	return string(text)
}
