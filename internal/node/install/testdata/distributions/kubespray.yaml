kubelet:
  command: kubelet --kubeconfig=/etc/kubernetes/kubelet.conf --config=/etc/kubernetes/kubelet-config.yaml
kubeconfig: {path: /etc/kubernetes/kubelet.conf}
files:
  /etc/kubernetes/kubelet-config.yaml: |
    containerRuntimeEndpoint: unix://$ROOT/run/containerd/containerd.sock
    cgroupDriver: systemd
    shutdownGracePeriod: 60s
    shutdownGracePeriodCriticalPods: 20s

dryRun:
  - in containerd.service, and kubelet in kubelet.service
  - Kubelet's own graceful shutdown is on
doctor: [kubelet-cuts-short]
