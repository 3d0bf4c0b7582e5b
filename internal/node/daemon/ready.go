package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"gracebridge/internal/config"
	"gracebridge/internal/wait"
)

const (
	readyTimeout   = 10 * time.Second
	protectedReply = "protected"
)

// readySocket is in Linux's abstract namespace, so the chart's pod reaches it with no privilege and no mount.
func readySocket(paths config.Paths) string { return fmt.Sprintf("@%.100s", paths.RunDir()+"/ready") }

// serveReadiness tells each client whether the node is protected, and reads nothing from it.
func (a *assessor) serveReadiness(ctx context.Context) {
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", readySocket(a.Paths))
	if err != nil {
		a.Log.WithError(err).Warn("The Helm chart's pod cannot learn that the node is protected")
		return
	}
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for ctx.Err() == nil {
		client, err := listener.Accept()
		if err != nil {
			wait.For(ctx, time.Second)
			continue
		}
		reply := "the node is not protected: " + a.latest().Verdict.Reason
		if a.ready.Load() {
			reply = protectedReply
		}
		// The reply fits in the socket's buffer, so this cannot block.
		_, _ = io.WriteString(client, reply)
		_ = client.Close()
	}
}

// AskReadiness fails unless the daemon finds the node protected, or lacking only a reload of systemd.
func AskReadiness(paths config.Paths) error {
	conn, err := net.DialTimeout("unix", readySocket(paths), readyTimeout)
	if err != nil {
		return fmt.Errorf("the daemon does not answer: %w", err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(readyTimeout))
	reply, err := io.ReadAll(io.LimitReader(conn, 256))
	if err == nil && string(reply) != protectedReply {
		err = errors.New(string(reply))
	}
	return err
}
