//go:build e2e

package integration

import (
	"flag"
	"maps"
	"os"
	"path/filepath"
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

// waitForTheShim raises containerd's limit of 2 s on asking a shim for a container's state. A shim cannot
// answer while runc cleans up after that container, and on an emulated CPU that can take longer.
const waitForTheShim = `[timeouts]
"io.containerd.timeout.task.state" = "30s"
`

// specState is Ginkgo's.
type specState string

const (
	passed  specState = "passed"
	skipped specState = "skipped"
)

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
	results := map[string]map[string]specState{}
	t.Run("critest", func(t *testing.T) {
		for name, s := range map[string]setup{"direct": {}, "proxy": {proxy: true}, "NRI": {nri: true}} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				s.files, s.containerd = files, useStandIns+waitForTheShim
				states := runCritest(t, s)
				mu.Lock()
				defer mu.Unlock()
				results[name] = states
			})
		}
	})

	manual := string(must(os.ReadFile(filepath.Join(artifacts.Source, "docs/compatibility.md")))(t))
	direct := results["direct"]
	for name, states := range results {
		counts := map[specState]int{}
		for _, spec := range slices.Sorted(maps.Keys(direct)) {
			counts[states[spec]]++
			if states[spec] != direct[spec] {
				t.Errorf("%s: %s directly, and %s with %s", spec, direct[spec], states[spec], name)
			}
		}
		t.Log(name, counts)
		if counts[passed] < leastPassing {
			t.Errorf("%s: want at least %d to pass", name, leastPassing)
		}
	}
	for spec, state := range direct {
		if title := spec[strings.LastIndex(spec, " / ")+3:]; state != passed && state != skipped && !strings.Contains(manual, title) {
			t.Errorf("%s: %s, and the manual does not say why", spec, state)
		}
	}
}

// runCritest returns each spec's state, by its text.
func runCritest(t *testing.T, s setup) map[string]specState {
	files := s.render(t)
	// Kubelet would remove critest's pods.
	files.Disable("kubelet.service")
	n := artifacts.Boot(t, files)
	socket := containerdSocket
	if s.proxy {
		socket = proxySocket
	}
	n.Run("systemctl is-system-running --wait")
	n.Begin("critest --runtime-endpoint unix://" + socket + " --ginkgo.seed 1 --ginkgo.timeout 2h --ginkgo.json-report /tmp/report.json >/tmp/critest.log 2>&1 || true; touch /tmp/ended")
	for n.Try("test -e /tmp/ended").Status != 0 {
		time.Sleep(5 * time.Second)
	}
	if s.nri && (!strings.Contains(n.Journal(), "Registered with NRI") || strings.Contains(n.Journal(), "The NRI plugin is off")) {
		t.Error("the plugin was not on throughout")
	}
	// A reload makes runc wait for systemd, and waitForTheShim must not hide that.
	if count := reloads(n); count > 0 {
		t.Errorf("systemd reloaded %d times", count)
	}

	states := map[string]specState{}
	for _, spec := range decode[[]struct {
		SpecReports []struct {
			ContainerHierarchyTexts    []string
			LeafNodeType, LeafNodeText string
			State                      specState
			Failure                    struct{ Message string }
		}
	}](t, n.ReadFile("/tmp/report.json"))[0].SpecReports {
		if spec.LeafNodeType != "It" {
			continue
		}
		text := strings.Join(append(spec.ContainerHierarchyTexts, spec.LeafNodeText), " / ")
		for states[text] != "" {
			text += " (again)"
		}
		states[text] = spec.State
		if spec.State != passed {
			t.Logf("%s: %s: %.400s", spec.State, text, spec.Failure.Message)
		}
	}
	return states
}
