// Package node boots a real Kubernetes node in QEMU, for scenarios to use and
// power off. The node has no network interface.
package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/semaphore"

	"gracebridge/integration/node/wire"
)

// patience is how long anything may take on a node that is emulated on a busy host.
const patience = 6 * time.Minute

// busy limits how many emulated CPUs run at once. Some scenarios need two.
var busy = semaphore.NewWeighted(int64(max(runtime.NumCPU(), 2)))

// reserved has the scenarios that have called ReserveTwoCPUs.
var reserved sync.Map

// ReserveTwoCPUs is for a scenario that has two nodes, or races a real clock. It takes both at once, as
// one would stand idle while it queued for the other. It must not then wait for another scenario.
func ReserveTwoCPUs(t testing.TB) {
	takeCPUs(t, 2)
	reserved.Store(t, true)
}

// takeCPUs returns a function that gives them back before the scenario's end.
func takeCPUs(t testing.TB, count int64) (release func()) {
	if _, has := reserved.Load(t); has {
		return func() {}
	}
	// This cannot fail, as the context never ends.
	_ = busy.Acquire(context.Background(), count)
	began := time.Now()
	release = sync.OnceFunc(func() {
		// The time that go test reports for a scenario includes its wait for these.
		t.Logf("held %d of the host's CPUs for %s", count, time.Since(began).Round(time.Second))
		busy.Release(count)
	})
	t.Cleanup(release)
	return release
}

// Node is a disk, and the machine that is running on it, if one is.
type Node struct {
	t testing.TB
	*state
}

type state struct {
	artifacts *Artifacts
	dir       string
	vm        *vm
	boots     int
	forwarder forwarder
	cpus      int
	patience  time.Duration
	// release gives back the node's share of the host's CPUs.
	release func()
}

// Boot starts a node with these files on its disk. It returns as soon as
// commands can be run. If the test fails, the node's journal is printed.
func (a *Artifacts) Boot(t testing.TB, files Files) *Node {
	t.Helper()
	return a.newNode(t, 1).boot(files)
}

// BootLarge is Boot for a node so busy that, on one CPU, programs such as the API server
// miss their own deadlines. It has two CPUs, and every wait is longer.
func (a *Artifacts) BootLarge(t testing.TB, files Files) *Node {
	t.Helper()
	n := a.newNode(t, 2)
	n.patience *= 3
	return n.boot(files)
}

func (n *Node) boot(files Files) *Node {
	n.t.Helper()
	a := n.artifacts
	all := Files{"/usr/local/bin/node-agent": CopyOf(filepath.Join(a.Bin, "agent"))}
	all["/etc/systemd/system/sysinit.target.wants/node-agent.service"] = Link("../node-agent.service")
	all.Enable("node-network.service")
	maps.Copy(all, a.images)
	maps.Copy(all, files)
	n.makeDisk(all)
	n.PowerOn()
	return n
}

func (a *Artifacts) newNode(t testing.TB, cpus int) *Node {
	n := &Node{t, &state{artifacts: a, cpus: cpus, patience: patience, release: takeCPUs(t, int64(cpus))}}
	// The name of t.TempDir can have a comma, which QEMU's options cannot.
	var err error
	n.dir, err = os.MkdirTemp(a.Bin, "node")
	n.check(err)
	t.Cleanup(func() { _ = os.RemoveAll(n.dir) })
	t.Cleanup(func() {
		if n.vm != nil {
			n.vm.kill()
		}
		if t.Failed() {
			t.Logf("console:\n%s\njournal:\n%s", n.Console(), n.Journal())
		}
	})
	return n
}

// Idle lets another node start, as this one will do little but wait from now on.
func (n *Node) Idle() { n.release() }

// For returns the same node, reporting to a subtest.
func (n *Node) For(t testing.TB) *Node { return &Node{t, n.state} }

// PowerOn boots a node that is off, from the disk as it was left.
func (n *Node) PowerOn() {
	n.t.Helper()
	n.boots++
	var err error
	n.vm, err = n.startVM("")
	n.check(err)
}

// Begin starts a script and does not wait for it, as it may end the node.
func (n *Node) Begin(script string) {
	n.t.Helper()
	_, err := n.open(wire.Request{Script: script})
	n.check(err)
}

// Shutdown runs a script that ends the node, and returns how long that took.
// A reboot leaves the node off too, so that its disk can be read.
func (n *Node) Shutdown(script string) time.Duration {
	n.t.Helper()
	start := time.Now()
	n.Begin(script)
	n.WaitOff()
	return time.Since(start)
}

// WaitOff waits for a shutdown that has begun.
func (n *Node) WaitOff() {
	n.t.Helper()
	// systemd spends minutes of its own on a mount whose server is gone.
	n.within(2*n.patience, "the node is down", n.Down)
	n.CutPower()
}

// Down reports whether a shutdown has ended.
func (n *Node) Down() bool {
	select {
	case <-n.vm.exited:
		return true
	default:
		return strings.Contains(n.Console(), "reboot: System halted")
	}
}

// CutPower stops the machine where it is.
func (n *Node) CutPower() {
	n.vm.kill()
	n.vm = nil
	n.recoverDisk()
}

// PressPowerButton sends the ACPI event.
func (n *Node) PressPowerButton() {
	_, err := fmt.Fprintln(n.vm.monitor, "system_powerdown")
	n.check(err)
}

func (n *Node) open(request wire.Request) (net.Conn, error) {
	if n.vm == nil {
		return nil, errors.New("the node is off")
	}
	stream, err := n.vm.session.Open()
	if err != nil {
		return nil, err
	}
	return stream, json.NewEncoder(stream).Encode(request)
}

// Dial connects to the path of a Unix socket, or to a TCP address, as a process on the node would.
func (n *Node) Dial(socket string) (net.Conn, error) {
	return n.open(wire.Request{Socket: socket})
}

// Try runs a script with sh -e.
func (n *Node) Try(script string) wire.Result {
	n.t.Helper()
	return n.exchange(wire.Request{Script: script})
}

func (n *Node) exchange(request wire.Request) wire.Result {
	n.t.Helper()
	stream, err := n.open(request)
	n.check(err)
	defer stream.Close()
	n.check(stream.SetDeadline(time.Now().Add(n.patience)))
	var result wire.Result
	if err := json.NewDecoder(stream).Decode(&result); err != nil {
		n.t.Fatalf("%s: %v", request.Script, err)
	}
	return result
}

// Now reads the node's clock, and starts no process to do so.
func (n *Node) Now() time.Time {
	n.t.Helper()
	return n.exchange(wire.Request{}).Now
}

// Run is Try for a script that must succeed. It returns the output, trimmed.
func (n *Node) Run(script string) string {
	n.t.Helper()
	result := n.Try(script)
	if result.Status != 0 {
		n.t.Fatalf("%s: exit status %d\n%s%s", script, result.Status, result.Stdout, result.Stderr)
	}
	return strings.TrimSpace(result.Stdout)
}

// WriteFile replaces a file on the running node.
func (n *Node) WriteFile(name, content string) {
	n.t.Helper()
	script := fmt.Sprintf("mkdir -p %[1]s; cat >%[1]s/.new; mv %[1]s/.new %[2]s", filepath.Dir(name), name)
	if result := n.exchange(wire.Request{Script: script, Stdin: []byte(content)}); result.Status != 0 {
		n.t.Fatalf("write %s: %s", name, result.Stderr)
	}
}

// WriteFiles is WriteFile for files that are Text.
func (n *Node) WriteFiles(files Files) {
	n.t.Helper()
	for name, file := range files {
		n.WriteFile(name, file.text)
	}
}

// Wait lets time pass by the node's clock, which need not keep pace with the host's.
func (n *Node) Wait(duration time.Duration) {
	n.t.Helper()
	n.Run(fmt.Sprintf("sleep %g", duration.Seconds()))
}

// Eventually waits until done returns true.
func (n *Node) Eventually(what string, done func() bool) {
	n.t.Helper()
	n.within(n.patience, what, done)
}

func (n *Node) within(limit time.Duration, what string, done func() bool) {
	n.t.Helper()
	for start := time.Now(); ; {
		asked := time.Now()
		if done() {
			return
		}
		if asked.Sub(start) > limit {
			n.t.Fatalf("gave up waiting until %s", what)
		}
		// Asking must leave the node most of its one CPU, and more so in a long wait.
		time.Sleep(min(max(2*time.Since(asked), time.Since(start)/15, 400*time.Millisecond), 3*time.Second))
	}
}

// Journal returns what has been logged during the latest boot.
func (n *Node) Journal() string {
	journal, _ := os.ReadFile(n.journalFile())
	return strings.ReplaceAll(string(journal), "\r", "")
}

// Console returns what the kernel has printed during the latest boot.
func (n *Node) Console() string {
	console, _ := os.ReadFile(n.consoleFile())
	return string(console)
}

// WaitForJournal waits until the text has been logged.
func (n *Node) WaitForJournal(text string) {
	n.t.Helper()
	n.Eventually("the journal has "+text, func() bool { return strings.Contains(n.Journal(), text) })
}

func (n *Node) journalFile() string { return filepath.Join(n.dir, fmt.Sprint("journal", n.boots)) }
func (n *Node) monitorFile() string { return filepath.Join(n.dir, "monitor") }
func (n *Node) consoleFile() string { return filepath.Join(n.dir, fmt.Sprint("console", n.boots)) }

func (n *Node) check(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}
