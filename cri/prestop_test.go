package cri

import (
	"runtime"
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

// The runtime's message is in memory already, so the cap is on what reading it adds.
func TestHostilePreStopIsRefusedInLittleMemory(t *testing.T) {
	for want, hook := range map[string]string{
		"exceeded max depth":                strings.Repeat("[", maxAnnotationSize),
		"larger than the limit of 1024 KiB": `{"exec": {"command": [""` + strings.Repeat(`,""`, 4<<20) + "]}}",
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := PreStop(&runtimeapi.Container{Annotations: map[string]string{preStopKey: hook}})
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || !strings.Contains(err.Error(), want) || allocated > 4<<20 {
			t.Errorf("got %v after allocating %d bytes, want %s", err, allocated, want)
		}
	}
}
