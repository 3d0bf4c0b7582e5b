kubelet:
  command: kubelet --kubeconfig=/etc/kubernetes/kubeconfig-kubelet --config=/etc/kubernetes/kubelet.yaml
kubeconfig: {path: /etc/kubernetes/kubeconfig-kubelet}
files:
  /etc/os-release: |
    NAME="Talos"
    ID=talos
  /sys/fs/cgroup/kubepods/cgroup.procs: ""
  /etc/kubernetes/kubelet.yaml: |
    containerRuntimeEndpoint: unix://$ROOT/run/containerd/containerd.sock
    shutdownGracePeriod: 30s
    shutdownGracePeriodCriticalPods: 10s

refuses:
  no flags: gracebridge cannot run on Talos, because it has no systemd
doctor: [unsupported-system, no-way-in, drain-inactive, kubelet-cuts-short, cgroupfs-driver]
