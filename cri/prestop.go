package cri

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	preStopKey = "io.kubernetes.container.preStopHandler"
	portsKey   = "io.kubernetes.container.ports"
	// maxAnnotationSize is about the largest object that etcd stores.
	maxAnnotationSize = 1 << 20
)

// PreStop returns the hook that kubelet recorded on a container, or nil if it
// has none. The port of an httpGet hook is a number.
func PreStop(c *runtimeapi.Container) (*corev1.LifecycleHandler, error) {
	handler, err := decodeAnnotation[*corev1.LifecycleHandler](c, preStopKey)
	if err != nil || handler == nil || handler.HTTPGet == nil || handler.HTTPGet.Port.Type == intstr.Int {
		return handler, err
	}
	port, err := resolvePort(c, handler.HTTPGet.Port.StrVal)
	if err != nil {
		return nil, err
	}
	handler.HTTPGet.Port = intstr.FromInt32(port)
	return handler, nil
}

func resolvePort(c *runtimeapi.Container, name string) (int32, error) {
	if name == "" {
		return 80, nil
	}
	if number, err := strconv.ParseUint(name, 10, 16); err == nil {
		return int32(number), nil
	}
	ports, err := decodeAnnotation[[]corev1.ContainerPort](c, portsKey)
	for _, port := range ports {
		if port.Name == name {
			return port.ContainerPort, nil
		}
	}
	return 0, errors.Join(fmt.Errorf("the container has no port named %.32q", name), err)
}

func decodeAnnotation[T any](c *runtimeapi.Container, key string) (T, error) {
	var value, none T
	text, ok := c.GetAnnotations()[key]
	if !ok {
		return none, nil
	}
	if len(text) > maxAnnotationSize {
		return none, fmt.Errorf("%s: larger than the limit of %d KiB", key, maxAnnotationSize>>10)
	}
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		return none, fmt.Errorf("%s: %w", key, err)
	}
	return value, nil
}
