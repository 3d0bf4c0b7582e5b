kubelet:
  command: kubelet --kubeconfig=/var/lib/kubelet/kubeconfig --config=/var/lib/kubelet/kubelet.conf --cgroup-driver=systemd
kubeconfig: {path: /var/lib/kubelet/kubeconfig}
files:
  /var/lib/kubelet/kubelet.conf: |
    containerRuntimeEndpoint: unix://$ROOT/run/containerd/containerd.sock
    shutdownGracePeriod: 30s
    shutdownGracePeriodCriticalPods: 10s

dryRun:
  - "+kubeconfig: /var/lib/kubelet/kubeconfig"
  - Kubelet's own graceful shutdown is on
doctor: [kubelet-cuts-short]
