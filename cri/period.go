// Package cri finds and dials a container runtime, and reads what its messages
// say about stopping a pod.
package cri

import (
	"google.golang.org/protobuf/encoding/protowire"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/grace"
)

// TakeGracePeriodField removes the first-class grace period from config, as a
// runtime may reject it, and returns its value in seconds.
//
// Upstream never merged the field, so it is among the unknown ones. Its proposed
// number, 9, has since gone to a message: only the wire type tells them apart.
func TakeGracePeriodField(config *runtimeapi.PodSandboxConfig, field protowire.Number) (seconds int64, found bool) {
	if config == nil {
		return 0, false
	}
	var kept []byte
	for rest := config.ProtoReflect().GetUnknown(); len(rest) > 0; {
		number, wireType, length := protowire.ConsumeField(rest)
		if length < 0 {
			return 0, false
		}
		if number == field && wireType == protowire.VarintType {
			_, _, tagLength := protowire.ConsumeTag(rest)
			value, _ := protowire.ConsumeVarint(rest[tagLength:])
			seconds, found = int64(value), true
		} else {
			kept = append(kept, rest[:length]...)
		}
		rest = rest[length:]
	}
	config.ProtoReflect().SetUnknown(kept)
	return seconds, found
}

// Annotated is any message that describes a container or a sandbox.
type Annotated interface {
	GetAnnotations() map[string]string
	GetLabels() map[string]string
}

// Metadata returns the part of a message in which a grace period may be found.
func Metadata(message Annotated) grace.Metadata {
	return grace.Metadata{Annotations: message.GetAnnotations(), Labels: message.GetLabels()}
}
