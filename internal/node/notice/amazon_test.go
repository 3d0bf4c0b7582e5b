//go:build e2e

package notice

import (
	"context"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"gracebridge/internal/config"
)

// passiveNode is never drained.
type passiveNode struct{}

func (passiveNode) Longest(context.Context) time.Duration  { return 0 }
func (passiveNode) KeepTo(Notice) error                    { return nil }
func (passiveNode) DrainFor(context.Context, Notice) error { return nil }
func (passiveNode) DrainCompleted(context.Context) bool    { return false }
func (passiveNode) CallOff(context.Context) (bool, error)  { return true, nil }

// runAmazonsMock runs it on loopback, with tokens required and all four of its notices.
func runAmazonsMock(t *testing.T) config.Origin {
	build := exec.CommandContext(t.Context(), "../../../integration/node/build-image.sh", "amazon")
	build.Stderr = os.Stderr
	dir, err := build.Output()
	if err != nil {
		t.Fatal(err)
	}
	free := httptest.NewServer(nil)
	free.Close()
	host, port, _ := net.SplitHostPort(free.Listener.Addr().String())
	program := filepath.Join(strings.TrimSpace(string(dir)), "ec2-metadata-mock")
	mock := exec.CommandContext(t.Context(), program, "--hostname", host, "--port", port, "--imdsv2")
	mock.Env, mock.SysProcAttr = []string{"HOME=" + t.TempDir()}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := mock.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = mock.Wait() })
	return config.Origin(free.URL)
}

func TestAmazonsOwnMock(t *testing.T) {
	c, paths := config.Default(), config.PathsUnder(t.TempDir())
	c.Notices = config.Notices{Cloud: config.AWS, Endpoint: runAmazonsMock(t), DrainOnRebalance: true}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	(&Watcher{Config: c, Paths: paths, Log: logrus.New(), Node: passiveNode{}, Changed: func(s Status) {
		if len(s.Notices) == 4 && s.OnDemand {
			cancel()
		}
	}}).Run(ctx)

	status := LoadStatus(config.AWS, paths)
	var reasons []string
	for _, e := range status.Notices {
		reasons = append(reasons, e.Reason)
	}
	want := []string{"AWS Auto Scaling termination", "AWS rebalance recommendation", "AWS scheduled system-reboot", "AWS spot interruption"}
	slices.Sort(reasons)
	if !slices.Equal(reasons, want) || !status.OnDemand || status.Next(time.Now()).ID != "spot" {
		t.Errorf("%+v", status)
	}
}
