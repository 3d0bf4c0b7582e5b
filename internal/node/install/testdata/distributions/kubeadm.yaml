kubelet:
  command: kubelet --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml
kubeconfig: {path: /etc/kubernetes/kubelet.conf}
files:
  /var/lib/kubelet/config.yaml: |
    containerRuntimeEndpoint: unix://$ROOT/run/containerd/containerd.sock
    cgroupDriver: systemd
    staticPodPath: /etc/kubernetes/manifests
    shutdownGracePeriod: 0s

dryRun:
  - in containerd.service, and kubelet in kubelet.service
  - The cgroup driver is systemd
  - "+kubeconfig: /etc/kubernetes/kubelet.conf"
  - +ExecStart=/usr/local/bin/gracebridge serve
