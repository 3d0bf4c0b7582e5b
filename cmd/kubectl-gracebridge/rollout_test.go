//go:build e2e

package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/watch"

	"gracebridge/integration/controlplane"
	"gracebridge/internal/plan"
	"gracebridge/internal/plugin/rollout"
)

var seed = flag.Uint64("seed", 1, "of the faults in a rollout")

// cable forwards connections to the API server. The function that it returns breaks them all, and refuses new ones for a while.
func cable(t *testing.T, to string) (address string, cut func(time.Duration)) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	whole, breakAll := context.WithCancel(t.Context())
	var mended atomic.Bool
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Dial("tcp", to)
			if err != nil {
				continue
			}
			if !mended.Load() {
				context.AfterFunc(whole, func() { _, _ = client.Close(), server.Close() })
			}
			go func() { _, _ = io.Copy(client, server) }()
			go func() {
				_, _ = io.Copy(server, client)
				_ = server.Close()
			}()
		}
	}()
	return listener.Addr().String(), func(d time.Duration) {
		breakAll()
		time.Sleep(d)
		mended.Store(true)
	}
}

// watchDown fails the test if more nodes are ever cordoned or unready than allowed, or two of the control plane. It returns the most that were.
func watchDown(t *testing.T, api *controlplane.ControlPlane, allowed int) *atomic.Int32 {
	nodes, err := api.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	check(t, err)
	changes, err := watch.NewRetryWatcherWithContext(t.Context(), nodes.ResourceVersion, cache.NewListWatchFromClient(api.CoreV1().RESTClient(), "nodes", "", fields.Everything()))
	check(t, err)
	most := new(atomic.Int32)
	t.Cleanup(func() { <-changes.Done() })
	go func() {
		var down []string
		for change := range changes.ResultChan() {
			node, ok := change.Object.(*corev1.Node)
			if !ok {
				t.Errorf("the watch has failed: %v", change.Object)
				continue
			}
			down = slices.DeleteFunc(down, func(name string) bool { return name == node.Name })
			if node.Spec.Unschedulable || !plan.IsReady(node) {
				down = append(down, node.Name)
			}
			most.Store(max(most.Load(), int32(len(down))))
			if len(down) > allowed || strings.Count(fmt.Sprint(down), "control") > 1 {
				t.Errorf("these nodes are down together: %v", down)
			}
		}
	}()
	return most
}

// TestARolloutOf300Nodes has a real API server and the daemons' own code. --timeout is short only so that a node that stays off fails soon.
func TestARolloutOf300Nodes(t *testing.T) {
	t.Parallel()
	const count, inPoolB, allowed = 300, 20, 10
	t.Log("seed", *seed)
	random, api := rand.New(rand.NewPCG(*seed, 0)), controlplane.StartAPIServer(t, controlplane.Programs(t))
	nodes := make([]metav1.ObjectMeta, count)
	for i := range nodes {
		nodes[i] = metav1.ObjectMeta{Name: fmt.Sprintf("worker-%03d", i), Labels: map[string]string{"pool": "a"}}
		if i < 3 {
			nodes[i].Name, nodes[i].Labels["node-role.kubernetes.io/control-plane"] = fmt.Sprint("control-", i), ""
		} else if i >= count-inPoolB {
			nodes[i].Labels["pool"] = "b"
		}
	}
	machines := newMachines(t, api, nodes)
	setPace := func(least time.Duration) {
		for _, m := range machines {
			m.pause.Store(int64(least + time.Duration(random.IntN(400))*time.Millisecond))
		}
	}
	setPace(0)
	address, cut := cable(t, api.Address)
	kubeconfig := writeKubeconfig(t, api, t.TempDir(), address, "operator", "system:masters")
	eventually(t, "every node is fit", func() bool {
		return run([]string{"reboot", "-l", "pool", "--dry-run", "--kubeconfig", kubeconfig}, io.Discard, io.Discard) == 0
	})
	most := watchDown(t, api, allowed)

	start := func(pool string) *process {
		return startPlugin(t, kubeconfig, fmt.Sprintf("reboot -l pool=%s --max-unavailable %d --timeout 25s --yes -o json", pool, allowed))
	}
	reboots := func() (total int32) {
		for _, m := range machines {
			total += m.reboots.Load()
		}
		return total
	}
	afterSomeNodes := func(p *process) {
		t.Helper()
		goal := reboots() + 5 + random.Int32N(10)
		for giveUp := time.Now().Add(3 * time.Minute); reboots() < goal; time.Sleep(20 * time.Millisecond) {
			if p.ended.Load() || time.Now().After(giveUp) {
				_ = p.Process.Kill()
				eventually(t, "the plugin has ended", p.ended.Load)
				t.Fatalf("the rollout has not gone on:\n%s", p.lastWords())
			}
		}
		time.Sleep(time.Duration(random.IntN(500)) * time.Millisecond)
	}
	ahead := func(by int) *machine {
		return slices.DeleteFunc(slices.Clone(machines[3:]), func(m *machine) bool { return m.reboots.Load() > 0 })[allowed+by]
	}

	// A second rollout waits, and one that is killed or cut off is continued.
	first := start("a")
	afterSomeNodes(first)
	second := start("b")
	afterSomeNodes(first)
	check(t, second.Process.Signal(syscall.SIGINT))
	second.require(1, "waiting for the Lease kube-system/gracebridge-rollout, which operator on ")
	check(t, first.Process.Kill())
	first = start("a")
	afterSomeNodes(first)
	cut(5 * time.Second)
	afterSomeNodes(first)

	// After Ctrl-C, another rollout counts the nodes that are still under way.
	check(t, first.Process.Signal(syscall.SIGINT))
	first.require(1, "interrupted")
	start("b").require(0, "")

	// A container that was killed stops the rollout, and so do a drain that fails and a node that stays off.
	killing := ahead(random.IntN(10))
	killing.fault.Store(int32(killsAContainer))
	start("a").require(1, killing.name+": its drain killed 1 of its containers")
	failing := ahead(random.IntN(10))
	failing.fault.Store(int32(drainFails))
	start("a").require(1, failing.name+": a budget did not let its pod go")
	stuck := ahead(random.IntN(10))
	stuck.fault.Store(int32(staysOff))
	// The rollout goes on meanwhile, and must leave nodes for the next part.
	setPace(2 * time.Second)
	start("a").require(1, stuck.name+": it has not come back within 25s")

	// Those that are off count as down, whoever has taken them down.
	setPace(0)
	crashed := machines[3]
	crashed.crash()
	first = start("a")
	afterSomeNodes(first)
	stuck.boot()
	crashed.boot()
	first.require(0, "This continues the rollout")

	var result rollout.Result
	check(t, json.Unmarshal(first.stdout.Bytes(), &result))
	if !result.Completed || len(result.Nodes) != count-inPoolB || result.Left() > 0 || most.Load() < allowed-2 {
		t.Errorf("got completed %t with %d nodes, %d left, and at most %d down; want all done, with about %d down", result.Completed, len(result.Nodes), result.Left(), most.Load(), allowed)
	}
	for _, m := range machines {
		if got := m.reboots.Load(); got != 1 {
			t.Errorf("%s has rebooted %d times, want once", m.name, got)
		}
	}
	// The rollout is finished, so the same command would begin a new one.
	var out strings.Builder
	run([]string{"reboot", "-l", "pool=a", "--dry-run", "--kubeconfig", kubeconfig}, &out, &out)
	if strings.Contains(out.String(), "(done)") {
		t.Errorf("want a new rollout; got:\n%.500s", out.String())
	}
}
