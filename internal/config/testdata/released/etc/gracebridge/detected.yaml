# Written by gracebridge install. config.yaml overrides it.
runtimeUnit: containerd.service
kubeletUnit: kubelet.service
containerRuntimeEndpoint: "/run/containerd/containerd.sock"
kubeletRootDir: "/var/lib/kubelet"
staticPodPath: "/etc/kubernetes/manifests"
