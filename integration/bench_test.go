//go:build e2e

package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/internal/config"
)

func median(samples []time.Duration) time.Duration {
	slices.Sort(samples)
	return samples[len(samples)/2]
}

// server is a process on the host that answers the CRI at a socket.
type server struct {
	*cri.Client
	name string
	pid  int
}

// bench is a temporary root in memory, as /run is, with a stand-in runtime.
type bench struct {
	*testing.B
	root    string
	runtime server
}

func newBench(b *testing.B) *bench {
	root := must(os.MkdirTemp("/dev/shm", "bench"))(b)
	b.Cleanup(func() { _ = os.RemoveAll(root) })
	check(b, os.MkdirAll(filepath.Join(root, "run/systemd/system"), 0o755))
	bench := &bench{B: b, root: root}
	bench.runtime = bench.peer("runtime")
	return bench
}

func (b *bench) socket(name string) string { return filepath.Join(b.root, name+".sock") }

func (b *bench) peer(kind string) server {
	command := exec.Command(must(os.Executable())(b), b.socket(kind), b.socket("runtime"))
	command.Env = []string{peerVariable + "=" + kind}
	return b.start(kind, command)
}

// gracebridge runs the daemon on the node whose root is there.
func (b *bench) gracebridge(name, root string, flags ...string) server {
	command := exec.Command(filepath.Join(artifacts.Bin, "gracebridge"),
		append([]string{"serve", "--listen", b.socket(name), "--runtime-endpoint", b.socket("runtime"), "--log-level", "error"}, flags...)...)
	command.Env = []string{config.RootVariable + "=" + root}
	return b.start(name, command)
}

func (b *bench) start(name string, command *exec.Cmd) server {
	command.Stderr, command.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(b, command.Start())
	s := server{must(cri.Dial(cri.Endpoint(b.socket(name))))(b), name, command.Process.Pid}
	b.Cleanup(func() {
		_ = s.Close()
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
	defer cancel()
	must(s.Version(ctx, &runtimeapi.VersionRequest{}, grpc.WaitForReady(true)))(b)
	return s
}

// cpu is what the process has used so far, from the scheduler's own count.
func (s server) cpu() (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", s.pid))
	for _, thread := range threads {
		stat, _ := os.ReadFile(thread)
		text, _, _ := strings.Cut(string(stat), " ")
		nanoseconds, _ := strconv.ParseInt(text, 10, 64)
		total += time.Duration(nanoseconds)
	}
	return total
}

// mebibytes reads a line of /proc/PID/status.
func (s server) mebibytes(field string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.pid))
	_, rest, _ := strings.Cut(string(status), field+":")
	var kibibytes float64
	_, _ = fmt.Sscan(rest, &kibibytes)
	return kibibytes / 1024
}
