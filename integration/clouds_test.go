//go:build e2e

package integration

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"gracebridge/integration/node"
	"gracebridge/integration/node/wire"
	"gracebridge/internal/config"
	"gracebridge/internal/node/notice"
	"gracebridge/internal/testkit/fakecloud"
)

// listenTo has the node's daemon poll the agent's stand-in, which is idle.
func listenTo(n *node.Node, cloud config.Cloud, more string) {
	for name, content := range fakecloud.Idle() {
		setReply(n, name, content)
	}
	n.WriteFile(configFile, fmt.Sprintf("notices: %s\nnoticeEndpoint: http://%s\n%s", cloud, wire.CloudAddress, more))
	n.Run("systemctl restart gracebridge")
}

func setReply(n *node.Node, name, content string) { n.WriteFile(wire.CloudDir+"/"+name, content) }

// passiveNode is never drained.
type passiveNode struct{}

func (passiveNode) Longest(context.Context) time.Duration         { return 0 }
func (passiveNode) KeepTo(notice.Notice) error                    { return nil }
func (passiveNode) DrainFor(context.Context, notice.Notice) error { return nil }
func (passiveNode) DrainCompleted(context.Context) bool           { return false }
func (passiveNode) CallOff(context.Context) (bool, error)         { return true, nil }

// TestAmazonsOwnMock runs it on the host's loopback, with tokens required and all four of its notices.
func TestAmazonsOwnMock(t *testing.T) {
	free := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	check(t, free.Close())
	_, port, _ := strings.Cut(free.Addr().String(), ":")
	mock := exec.CommandContext(t.Context(), must(artifacts.AmazonsMock())(t), "--hostname", "127.0.0.1", "--port", port, "--imdsv2")
	mock.Env, mock.SysProcAttr = []string{"HOME=" + t.TempDir()}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(t, mock.Start())
	t.Cleanup(func() { _ = mock.Wait() })

	c, paths := config.Default(), config.PathsUnder(t.TempDir())
	c.Notices = config.Notices{Cloud: config.AWS, Endpoint: config.Origin("http://" + free.Addr().String()), DrainOnRebalance: true}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	(&notice.Watcher{Config: c, Paths: paths, Log: logrus.New(), Node: passiveNode{}, Changed: func(s notice.Status) {
		if len(s.Notices) == 4 && s.OnDemand {
			cancel()
		}
	}}).Run(ctx)

	status := notice.LoadStatus(config.AWS, paths)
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
