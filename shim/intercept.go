package shim

import (
	"context"
	"strconv"
	"time"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/oci"
)

// intercept may rewrite the request. It returns what to do once the runtime
// has carried the call out and before the caller hears of it, or nil.
func (p *Proxy) intercept(ctx context.Context, method string, request *frame) func(reply *frame) {
	switch method {
	case runtimeapi.RuntimeService_RunPodSandbox_FullMethodName:
		return p.runPodSandbox(p.runtimeKind(ctx), request)
	case runtimeapi.RuntimeService_CreateContainer_FullMethodName:
		return p.createContainer(p.runtimeKind(ctx), request)
	case runtimeapi.RuntimeService_RemoveContainer_FullMethodName:
		if r := new(runtimeapi.RemoveContainerRequest); request.decode(r) {
			return func(*frame) { p.bridge.changeDropIn(p.runtimeKind(ctx), r.GetContainerId(), DropIns.Remove) }
		}
	case runtimeapi.RuntimeService_RemovePodSandbox_FullMethodName:
		if r := new(runtimeapi.RemovePodSandboxRequest); request.decode(r) {
			return func(*frame) { p.bridge.changeDropIn(p.runtimeKind(ctx), r.GetPodSandboxId(), DropIns.RemovePod) }
		}
	}
	return nil
}

func (p *Proxy) runtimeKind(ctx context.Context) grace.Runtime {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	runtime, err := p.runtime.Runtime(ctx)
	if err != nil {
		p.bridge.Log.WithError(err).Debug("Assuming containerd")
	}
	return runtime
}

func (p *Proxy) runPodSandbox(runtime grace.Runtime, request *frame) func(*frame) {
	r := new(runtimeapi.RunPodSandboxRequest)
	if !request.decode(r) || r.Config == nil {
		return nil
	}
	if seconds, found := cri.TakeGracePeriodField(r.Config, p.field); found {
		r.Config.Annotations = recordField(r.Config.Annotations, seconds)
	}
	period, warning := grace.OfSandbox(cri.Metadata(r.Config))
	p.bridge.warnPeriod(r.Config.GetMetadata(), warning)
	if !period.Known() {
		return nil
	}
	settings := p.bridge.Policy.Settings(runtime, period, grace.ID{})
	r.Config.Annotations = oci.Annotate(r.Config.Annotations, settings)
	p.replace(request, r)

	return func(reply *frame) {
		if ran := new(runtimeapi.RunPodSandboxResponse); reply.decode(ran) {
			p.bridge.writeDropIn(runtime, ran.GetPodSandboxId(), settings)
		}
	}
}

func (p *Proxy) createContainer(runtime grace.Runtime, request *frame) func(*frame) {
	r := new(runtimeapi.CreateContainerRequest)
	if !request.decode(r) || r.Config == nil {
		return nil
	}
	seconds, hasField := cri.TakeGracePeriodField(r.SandboxConfig, p.field)
	if hasField {
		r.Config.Annotations = recordField(r.Config.Annotations, seconds)
	}
	// The plugin adds the annotations only to a container that has none of them.
	if p.NRIConnected != nil && p.NRIConnected() {
		if hasField {
			p.replace(request, r)
		}
		return nil
	}
	settings := p.bridge.containerSettings(runtime, r.SandboxConfig.GetMetadata(), r.PodSandboxId,
		cri.Metadata(r.Config), cri.Metadata(r.SandboxConfig))
	r.Config.Annotations = oci.Annotate(r.Config.Annotations, settings)
	p.replace(request, r)
	if p.AnnotationsPass != nil && p.AnnotationsPass() {
		return nil
	}

	// containerd makes the scope at StartContainer, which the caller cannot send
	// before it has this reply. So the drop-in is in time and needs no reload.
	return func(reply *frame) {
		if created := new(runtimeapi.CreateContainerResponse); reply.decode(created) {
			p.bridge.writeDropIn(runtime, created.GetContainerId(), settings)
		}
	}
}

func recordField(annotations map[string]string, seconds int64) map[string]string {
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[grace.FieldKey] = strconv.FormatInt(seconds, 10)
	return annotations
}

// replace leaves the request as it came if the runtime would not take the new one.
func (p *Proxy) replace(request *frame, message proto.Message) {
	const runtimeMessageLimit = 16 << 20
	data, err := proto.Marshal(message)
	if err != nil || len(data) > runtimeMessageLimit && request.data.Len() <= runtimeMessageLimit {
		p.bridge.Log.WithError(err).WithField("bytes", len(data)).Warn("Cannot add annotations to a request")
		return
	}
	request.free()
	request.data = mem.BufferSlice{mem.SliceBuffer(data)}
}
