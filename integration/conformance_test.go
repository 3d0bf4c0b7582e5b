//go:build e2e

package integration

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"gracebridge/integration/node"
)

var conformance = flag.Bool("conformance", false, "run critest")

// leastPassing keeps a broken node, on which everything fails alike, from passing.
const leastPassing = 110

func TestConformance(t *testing.T) {
	if !*conformance {
		t.Skip("make conformance runs this")
	}
	critest, busybox, err := artifacts.ConformanceTools()
	check(t, err)
	files := node.Files{
		"/usr/local/bin/critest": node.CopyOf(critest),
		"/etc/cni/net.d/05-ports.conflist": node.Text(`{"cniVersion": "1.0.0", "name": "ports", "plugins": [
			{"type": "bridge", "bridge": "cni0", "isGateway": true,
			 "ipam": {"type": "host-local", "subnet": "10.88.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}},
			{"type": "portmap", "capabilities": {"portMappings": true}}]}`),
	}
	addStandIns(t, files, busybox)

	var mu sync.Mutex
	results := map[string]map[string]string{}
	t.Run("critest", func(t *testing.T) {
		for name, s := range map[string]setup{"direct": {}, "proxy": {proxy: true}, "NRI": {nri: true}} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				s.files, s.containerd = files, useStandIns
				states := runCritest(t, s)
				mu.Lock()
				defer mu.Unlock()
				results[name] = states
			})
		}
	})

	counts := map[string]int{}
	for _, spec := range slices.Sorted(maps.Keys(results["direct"])) {
		direct := results["direct"][spec]
		if counts[direct]++; direct != "passed" && direct != "skipped" {
			fmt.Println(direct, "directly:", spec)
		}
		for name, states := range results {
			if states[spec] != direct {
				t.Errorf("%s: %s directly, and %s with %s", spec, direct, states[spec], name)
			}
		}
	}
	fmt.Println("critest, directly:", counts)
	if counts["passed"] < leastPassing {
		t.Errorf("want at least %d to pass", leastPassing)
	}
}

// runCritest returns each spec's state, by its text.
func runCritest(t *testing.T, s setup) map[string]string {
	files := s.render(t)
	// Kubelet would remove critest's pods.
	files.Disable("kubelet.service")
	n := artifacts.Boot(t, files)
	socket := containerdSocket
	if s.proxy {
		socket = proxySocket
	}
	n.Run("systemctl is-system-running --wait")
	// It spends much of its time polling.
	n.Idle()
	n.Begin("critest --runtime-endpoint unix://" + socket + " --ginkgo.seed 1 --ginkgo.timeout 2h --ginkgo.json-report /tmp/report.json >/tmp/critest.log 2>&1 || true; touch /tmp/ended")
	for n.Try("test -e /tmp/ended").Status != 0 {
		time.Sleep(5 * time.Second)
	}
	if s.nri && (!strings.Contains(n.Journal(), "Registered with NRI") || strings.Contains(n.Journal(), "The NRI plugin is off")) {
		t.Error("the plugin was not on throughout")
	}

	states := map[string]string{}
	for _, spec := range decode[[]struct {
		SpecReports []struct {
			ContainerHierarchyTexts           []string
			LeafNodeType, LeafNodeText, State string
			Failure                           struct{ Message string }
		}
	}](t, n.ReadFile("/tmp/report.json"))[0].SpecReports {
		if spec.LeafNodeType != "It" {
			continue
		}
		text := strings.Join(append(spec.ContainerHierarchyTexts, spec.LeafNodeText), " / ")
		for states[text] != "" {
			text += " (again)"
		}
		if states[text] = spec.State; spec.State != "passed" && spec.State != "skipped" {
			t.Logf("%s: %.400s", text, spec.Failure.Message)
		}
	}
	return states
}
