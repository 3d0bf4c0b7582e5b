package cri

import (
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestPreStop(t *testing.T) {
	for hook, want := range map[string]string{
		`{"httpGet": {"port": 81}}`:      "port 81",
		`{"httpGet": {"port": "82"}}`:    "port 82",
		`{"httpGet": {"port": "admin"}}`: "port 83",
		`{"httpGet": {"port": "other"}}`: `no port named "other"`,
		`{"exec": 1}`:                    "cannot unmarshal",
		strings.Repeat("[", 100_000):     "exceeded max depth",
		strings.Repeat(" ", 2<<20):       "larger than the limit of 1024 KiB",
	} {
		handler, err := PreStop(&runtimeapi.Container{Annotations: map[string]string{
			preStopKey: hook, portsKey: `[{"name": "admin", "containerPort": 83}]`,
		}})
		var got string
		if err != nil {
			got = err.Error()
		} else {
			got = "port " + handler.HTTPGet.Port.String()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%.40s: got %s, want %s", hook, got, want)
		}
	}
}
