package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"

	"gracebridge/cri"
	"gracebridge/internal/config"
	"gracebridge/internal/node/daemon/socket"
	"gracebridge/internal/node/host"
)

// ErrLoop means that the proxy would forward calls to itself.
var ErrLoop = errors.New("the runtime endpoint is the proxy's own socket")

// sockets returns the proxy's listener, if it has one, and the runtime's endpoint.
func (d Daemon) sockets(ctx context.Context) (net.Listener, cri.Endpoint, error) {
	own := cri.Endpoint(d.Config.Listen)
	listener, err := socket.Activated()
	if err != nil {
		return nil, "", err
	}
	if listener != nil {
		passed := cri.Endpoint(listener.Addr().String())
		if own != "" && !own.Is(passed) {
			d.Log.Warnf("Listening on %s, which systemd passed, and not on %s", passed, own)
		}
		own = passed
	}
	d.Config.Listen = config.Listener(own)
	runtime, err := host.RuntimeEndpoint(ctx, d.Config, d.Paths, nil)
	if err != nil {
		return nil, "", err
	}
	loop := fmt.Errorf("%s: %w", runtime, ErrLoop)

	switch {
	case own == "":
	case own.Is(runtime):
		return nil, "", loop
	case listener != nil:
		if err := socket.Restrict(own, runtime); err != nil {
			d.Log.WithError(err).Warn("The proxy's socket may be more open than the runtime's")
		}
	default:
		if listener, err = socket.Listen(ctx, own); err != nil {
			return nil, "", err
		}
		// A link to our socket led nowhere until now.
		if own.Is(runtime) {
			return nil, "", errors.Join(loop, listener.Close())
		}
	}
	return listener, runtime, nil
}
