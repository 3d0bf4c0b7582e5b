//go:build e2e

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"gracebridge/grace"
	"gracebridge/internal/config"
)

func BenchmarkWrapper(b *testing.B) {
	root := must(os.MkdirTemp("/dev/shm", "bench"))(b)
	defer os.RemoveAll(root)
	check(b, os.Symlink(must(exec.LookPath("true"))(b), filepath.Join(root, "runc")))
	check(b, os.MkdirAll(filepath.Join(root, "run/systemd/system"), 0o755))
	empty := filepath.Join(artifacts.Bin, "empty")
	check(b, os.WriteFile(filepath.Join(root, "empty.go"), fmt.Appendf(nil, `package main
import ("os"; "syscall")
func main() { syscall.Exec(%q, os.Args, os.Environ()) }`, filepath.Join(root, "runc")), 0o644))
	build := exec.Command("go", "build", "-trimpath", "-ldflags=-s", "-o", empty, filepath.Join(root, "empty.go"))
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	must(build.Output())(b)
	spec := fmt.Appendf(nil, `{"process": {"env": [%s"A=b"]}, "annotations": {%q: "30"}}`, strings.Repeat(`"SERVICE_HOST=10.96.0.1",`, 300), grace.TerminationKey)

	wrapper := filepath.Join(artifacts.Bin, "gracebridge-runc")
	legs := [][]string{{empty, "state"}, {wrapper, "state", "id"}, {wrapper, "create", "-b", root, "id"}}
	samples := make([][]time.Duration, len(legs))
	for range 1000 {
		check(b, os.WriteFile(filepath.Join(root, "config.json"), spec, 0o644))
		for i, leg := range legs {
			command := exec.Command(leg[0], leg[1:]...)
			command.Env = []string{"PATH=" + root, config.RootVariable + "=" + root}
			start := time.Now()
			check(b, command.Run())
			samples[i] = append(samples[i], time.Since(start))
		}
	}
	fmt.Printf("empty %s, wrapper state %s, wrapper create %s\n", median(samples[0]), median(samples[1]), median(samples[2]))
	b.ReportMetric(float64(median(samples[1]))/float64(median(samples[0])), "state/empty")
	b.ReportMetric(float64(median(samples[2]))/float64(median(samples[0])), "create/empty")
}
