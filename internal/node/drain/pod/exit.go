package pod

import (
	"io"
	"os"
	"slices"
	"syscall"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// TerminationMessage returns what a container wrote to its terminationMessagePath,
// within the 4 KiB that Kubernetes allows. It returns "" if there is no such file.
func TerminationMessage(container *runtimeapi.ContainerStatus) string {
	path := container.GetAnnotations()["io.kubernetes.container.terminationMessagePath"]
	// Kubelet adds its own mount last, after any volume that the pod has at the same path.
	for _, mount := range slices.Backward(container.GetMounts()) {
		if mount.GetContainerPath() != path {
			continue
		}
		file, err := os.OpenFile(mount.GetHostPath(), os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
		if err != nil {
			return ""
		}
		message, _ := io.ReadAll(io.LimitReader(file, 4<<10))
		_ = file.Close()
		return string(message)
	}
	return ""
}
