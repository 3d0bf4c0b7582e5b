//go:build e2e

package integration

import (
	"encoding/json"
	"maps"
	"regexp"
	"strings"
	"testing"
	"time"

	"gracebridge/integration/node"
)

func TestKubeletStatsAreTheSameThroughTheProxy(t *testing.T) {
	t.Parallel()
	long(t)
	for name, base := range map[string]*shared{"containerd": proxyNode, "CRI-O": crioProxyNode} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := base.boot(t)
			// cAdvisor can miss a container that starts while it runs, whatever the endpoint.
			n.Run("systemctl restart kubelet")
			proxied := podSeries(n, len(base.pods))
			n.Run("sed -i s," + base.runtime.proxySocket() + "," + base.runtime.socket() + ", " + kubeletConfig + "; systemctl restart kubelet")
			var direct map[string]bool
			// Kubelet fills some figures in on timers of its own.
			for range 20 {
				direct = podSeries(n, len(base.pods))
				if maps.Equal(direct, proxied) {
					return
				}
				n.Wait(2 * time.Second)
			}
			for series := range direct {
				if !proxied[series] {
					t.Error("only direct:", series)
				}
				delete(proxied, series)
			}
			t.Error("only proxied:", proxied)
		})
	}
}

var sampleValue = regexp.MustCompile(`\} .*`)

// podSeries is the shape of what kubelet reports of the pods, without the numbers.
func podSeries(n *node.Node, pods int) map[string]bool {
	var series map[string]bool
	n.Eventually("kubelet has figures for every pod and container", func() bool {
		get := func(path string) string { return n.Try("busybox wget -qO- http://127.0.0.1:10255" + path).Stdout }
		var summary struct {
			Pods []struct{ Containers []map[string]json.RawMessage }
		}
		_ = json.Unmarshal([]byte(get("/stats/summary")), &summary)
		series = map[string]bool{}
		complete := 0
		for _, p := range summary.Pods {
			for _, c := range p.Containers {
				for field := range c {
					series[string(c["name"])+" "+field] = true
				}
				if c["rootfs"] != nil && c["cpu"] != nil {
					complete++
				}
			}
		}
		containers, podSlices := 0, 0
		for line := range strings.Lines(get("/metrics/cadvisor")) {
			// A container gets these series only once it has touched a disk.
			if strings.Contains(line, `namespace="default"`) && !strings.Contains(line, "device=") {
				series[sampleValue.ReplaceAllString(line, "}")] = true
				switch {
				case !strings.HasPrefix(line, "container_last_seen"):
				case strings.Contains(line, `,name=""`):
					// Kubelet names a pod's slice only after it has read the pod's manifest.
					podSlices++
				case !strings.Contains(line, `container=""`) && !strings.Contains(line, `container="POD"`):
					containers++
				}
			}
		}
		return complete == pods && containers == pods && podSlices == pods
	})
	return series
}
