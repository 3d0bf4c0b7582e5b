package shim

import (
	"fmt"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// frame is a message that has not been decoded. It owns its buffers until it
// is sent or freed.
type frame struct{ data mem.BufferSlice }

func (f *frame) free() {
	f.data.Free()
	f.data = nil
}

func (f *frame) decode(message proto.Message) bool {
	return proto.Unmarshal(f.data.Materialize(), message) == nil
}

// rawCodec hands gRPC's buffers from one connection to the other uncopied.
type rawCodec struct{}

func (rawCodec) Name() string { return "proto" }

func (rawCodec) Marshal(v any) (mem.BufferSlice, error) {
	f, ok := v.(*frame)
	if !ok {
		return nil, fmt.Errorf("cannot send a %T as raw bytes", v)
	}
	data := f.data
	f.data = nil
	return data, nil
}

func (rawCodec) Unmarshal(data mem.BufferSlice, v any) error {
	f, ok := v.(*frame)
	if !ok {
		return fmt.Errorf("cannot receive raw bytes into a %T", v)
	}
	data.Ref()
	f.data = data
	return nil
}
