package shim

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

type methodInfo struct {
	name string
	// unary is a call known to be one message each way, which needs no second
	// goroutine. Any other is treated as a stream both ways.
	unary bool
}

var knownMethods = func() map[string]methodInfo {
	methods := map[string]methodInfo{}
	for _, service := range []*grpc.ServiceDesc{&runtimeapi.RuntimeService_ServiceDesc, &runtimeapi.ImageService_ServiceDesc} {
		for _, method := range service.Methods {
			methods["/"+service.ServiceName+"/"+method.MethodName] = methodInfo{method.MethodName, true}
		}
		for _, stream := range service.Streams {
			methods["/"+service.ServiceName+"/"+stream.StreamName] = methodInfo{name: stream.StreamName}
		}
	}
	return methods
}()

func isEndless(method string) bool {
	return method == runtimeapi.RuntimeService_GetContainerEvents_FullMethodName
}

var rawCall = grpc.ForceCodecV2(rawCodec{})

func (p *Proxy) handle(_ any, caller grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(caller)
	if p.Observe == nil {
		return p.forward(method, caller)
	}
	start := time.Now()
	err := p.forward(method, caller)
	p.Observe(cmp.Or(knownMethods[method].name, "other"), status.Code(err), time.Since(start))
	return err
}

func (p *Proxy) forward(method string, caller grpc.ServerStream) error {
	if !isEndless(method) {
		p.finite.Add(1)
		defer p.finite.Add(-1)
	}
	md, _ := metadata.FromIncomingContext(caller.Context())
	// Compression is agreed hop by hop.
	delete(md, "grpc-accept-encoding")
	options := append(make([]grpc.CallOption, 0, 4), rawCall)
	if authority := md[":authority"]; len(authority) == 1 && authority[0] != "localhost" {
		options = append(options, grpc.CallAuthority(authority[0]))
	}
	ctx := metadata.NewOutgoingContext(caller.Context(), md)

	if knownMethods[method].unary {
		return p.forwardUnary(ctx, method, caller, options)
	}
	return p.forwardStream(ctx, method, caller, options)
}

func (p *Proxy) forwardUnary(ctx context.Context, method string, caller grpc.ServerStream, options []grpc.CallOption) error {
	var request, reply frame
	defer request.free()
	defer reply.free()
	if err := caller.RecvMsg(&request); err != nil {
		return err
	}
	onSuccess := p.intercept(caller.Context(), method, &request)

	var header, trailer metadata.MD
	err := p.runtime.Conn.Invoke(ctx, method, &request, &reply, append(options, grpc.Header(&header), grpc.Trailer(&trailer))...)
	// This fails only if the caller has gone, and then SendMsg says so.
	_ = caller.SetHeader(header)
	caller.SetTrailer(trailer)
	if err != nil {
		return err
	}
	if onSuccess != nil {
		onSuccess(&reply)
	}
	return caller.SendMsg(&reply)
}

func (p *Proxy) forwardStream(ctx context.Context, method string, caller grpc.ServerStream, options []grpc.CallOption) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	endless := isEndless(method)
	if endless {
		defer context.AfterFunc(p.closing, cancel)()
	}

	runtime, err := p.runtime.Conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method, options...)
	if err == nil {
		go relayRequests(caller, runtime)
		err = relayReplies(runtime, caller)
	}
	if endless && err != nil && p.closing.Err() != nil {
		return status.Error(codes.Unavailable, "gracebridge is stopping")
	}
	return err
}

// relayRequests has no error to report. When a receive fails, gRPC answers the
// caller and cancels the call; when a send fails, relayReplies learns why.
func relayRequests(caller grpc.ServerStream, runtime grpc.ClientStream) {
	var f frame
	defer f.free()
	for {
		err := caller.RecvMsg(&f)
		if errors.Is(err, io.EOF) {
			_ = runtime.CloseSend()
		}
		if err != nil || runtime.SendMsg(&f) != nil {
			return
		}
	}
}

func relayReplies(runtime grpc.ClientStream, caller grpc.ServerStream) error {
	// There is no header if the runtime answered with a status alone.
	if header, err := runtime.Header(); err == nil && header != nil {
		if err := caller.SendHeader(header); err != nil {
			return err
		}
	}
	var f frame
	defer f.free()
	for {
		if err := runtime.RecvMsg(&f); err != nil {
			caller.SetTrailer(runtime.Trailer())
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
		if err := caller.SendMsg(&f); err != nil {
			return err
		}
	}
}
