package oci

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"gracebridge/grace"
)

// Container is what a runtime's annotations say of a pod's container or sandbox.
type Container struct {
	Runtime grace.Runtime
	// Sandbox is the zero ID for the sandbox itself.
	Sandbox grace.ID
	Period  grace.Period
	// Warning says what is wrong with the grace period, if anything is.
	Warning error
}

// ReadContainer reports false for a container that is no part of a pod.
func ReadContainer(annotations map[string]string) (Container, bool) {
	var c Container
	metadata := grace.Metadata{Annotations: annotations}
	kind, sandbox := annotations["io.kubernetes.cri.container-type"], annotations["io.kubernetes.cri.sandbox-id"]
	if crioKind, ok := annotations["io.kubernetes.cri-o.ContainerType"]; ok {
		c.Runtime, kind, sandbox = grace.CRIO, crioKind, annotations["io.kubernetes.cri-o.SandboxID"]
		// CRI-O mixes the pod's annotations in with the container's, but keeps these apart.
		var own grace.Metadata
		if json.Unmarshal([]byte(annotations["io.kubernetes.cri-o.Annotations"]), &own.Annotations) == nil {
			_ = json.Unmarshal([]byte(annotations["io.kubernetes.cri-o.Labels"]), &own.Labels)
			metadata = own
		}
	}
	if kind == "sandbox" {
		c.Period, c.Warning = grace.OfSandbox(metadata)
		return c, true
	}
	c.Sandbox, _ = grace.ParseID(sandbox)
	c.Period, c.Warning = grace.OfContainer(metadata, grace.Metadata{})
	return c, kind != "" || c.Period.Known() || c.Warning != nil
}

// Settings applies the rule.
func (c Container) Settings(policy grace.Policy) grace.Settings {
	return policy.Settings(c.Runtime, c.Period, c.Sandbox)
}

// PatchSpec adds the annotations to the text of a config.json, and keeps every
// other field, known or not. It returns nil for a container that is no part of
// a pod, and calls warn if the grace period is bad.
func PatchSpec(spec []byte, policy grace.Policy, warn func(error)) ([]byte, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(spec, &fields); err != nil {
		return nil, err
	}
	if fields == nil {
		return nil, errors.New("the spec is null")
	}
	var annotations map[string]string
	if raw, ok := fields["annotations"]; ok {
		if err := json.Unmarshal(raw, &annotations); err != nil {
			return nil, fmt.Errorf("annotations: %w", err)
		}
	}
	c, inPod := ReadContainer(annotations)
	if !inPod {
		return nil, nil
	}
	if c.Warning != nil {
		warn(c.Warning)
	}

	var err error
	if fields["annotations"], err = json.Marshal(Annotate(annotations, c.Settings(policy))); err != nil {
		return nil, err
	}
	var patched bytes.Buffer
	encoder := json.NewEncoder(&patched)
	encoder.SetEscapeHTML(false)
	err = encoder.Encode(fields)
	return patched.Bytes(), err
}
