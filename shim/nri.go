package shim

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"
	"github.com/sirupsen/logrus"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/oci"
)

const (
	// nriAnswerTimeout is half of the 2 s after which a runtime drops a plugin.
	nriAnswerTimeout   = time.Second
	nriRegisterTimeout = 15 * time.Second
)

// RunNRI is an NRI plugin until the runtime drops it or ctx is done. It calls
// registered once the runtime has taken it.
//
// Registering with containerd while it stops a container freezes it until that
// stop ends. The caller must choose a moment when none can be in flight.
func RunNRI(ctx context.Context, bridge Bridge, socket string, registered func()) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return err
	}
	defer conn.Close()

	closed := make(chan struct{})
	client, err := stub.New(&plugin{bridge: bridge},
		stub.WithConnection(conn),
		stub.WithPluginName("gracebridge"),
		// Last, so that we see what the other plugins have set.
		stub.WithPluginIdx("99"),
		stub.WithLogger(nriLog{bridge.Log}),
		stub.WithOnClose(sync.OnceFunc(func() { close(closed) })),
	)
	if err != nil {
		return err
	}
	// Start never returns if the runtime goes away at the wrong moment.
	started := make(chan error, 1)
	go func() { started <- client.Start(ctx) }()
	select {
	case err = <-started:
	case <-time.After(nriRegisterTimeout):
		err = errors.New("the runtime did not answer")
	case <-ctx.Done():
		return nil
	}
	if err != nil {
		return fmt.Errorf("register with NRI: %w", err)
	}
	defer client.Stop()
	registered()

	select {
	case <-closed:
		return errors.New("the runtime closed the NRI connection")
	case <-ctx.Done():
		return nil
	}
}

// plugin never returns an error, which would fail the container.
type plugin struct {
	bridge  Bridge
	runtime atomic.Int32
}

func (p *plugin) kind() grace.Runtime { return grace.Runtime(p.runtime.Load()) }

func (p *plugin) Configure(_ context.Context, _, runtime, _ string) (api.EventMask, error) {
	p.runtime.Store(int32(grace.RuntimeNamed(runtime)))
	// No mask means the events that there are methods for.
	return 0, nil
}

func (p *plugin) CreateContainer(
	_ context.Context, pod *api.PodSandbox, c *api.Container,
) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	return inTime(func() *api.ContainerAdjustment {
		settings := p.bridge.containerSettings(p.kind(), pod, pod.GetId(), cri.Metadata(c), cri.Metadata(pod))
		// CRI-O strips the annotations, and two plugins that set one key fail the container.
		if p.kind() == grace.CRIO || oci.Annotated(c.GetAnnotations()) {
			p.bridge.writeDropIn(p.kind(), c.GetId(), settings)
			return nil
		}
		return &api.ContainerAdjustment{Annotations: oci.Annotate(nil, settings)}
	}), nil, nil
}

func (p *plugin) RemoveContainer(_ context.Context, _ *api.PodSandbox, c *api.Container) error {
	go p.bridge.changeDropIn(p.kind(), c.GetId(), DropIns.Remove)
	return nil
}

func (p *plugin) RemovePodSandbox(_ context.Context, pod *api.PodSandbox) error {
	go p.bridge.changeDropIn(p.kind(), pod.GetId(), DropIns.RemovePod)
	return nil
}

// inTime gives up on a write or a log that blocks, and leaves the scope to repair.
func inTime(adjust func() *api.ContainerAdjustment) *api.ContainerAdjustment {
	done := make(chan *api.ContainerAdjustment, 1)
	go func() { done <- adjust() }()
	select {
	case adjustment := <-done:
		return adjustment
	case <-time.After(nriAnswerTimeout):
		// If it was the whole process that stalled, the answer may be there too.
		if len(done) > 0 {
			return <-done
		}
		return nil
	}
}

// nriLog keeps the library's running commentary below the default level.
type nriLog struct{ log logrus.FieldLogger }

func (l nriLog) Debugf(_ context.Context, format string, args ...any) { l.log.Debugf(format, args...) }
func (l nriLog) Infof(_ context.Context, format string, args ...any)  { l.log.Debugf(format, args...) }
func (l nriLog) Warnf(_ context.Context, format string, args ...any)  { l.log.Warnf(format, args...) }
func (l nriLog) Errorf(_ context.Context, format string, args ...any) { l.log.Errorf(format, args...) }
