runtime: {socket: /run/k0s/containerd.sock, unit: k0sworker.service}
kubelet:
  unit: k0sworker.service
  cgroup: containerd.service
  command: kubelet --kubeconfig=/var/lib/k0s/kubelet.conf --config=/run/k0s/kubelet/config.yaml --root-dir=/var/lib/k0s/kubelet
kubeconfig: {path: /var/lib/k0s/kubelet.conf}
files:
  /run/k0s/kubelet/config.yaml: "containerRuntimeEndpoint: unix://$ROOT/run/k0s/containerd.sock"
  /sys/fs/cgroup/kubepods/cgroup.procs: ""

dryRun:
  - in k0sworker.service, and kubelet in k0sworker.service
  - The cgroup driver is cgroupfs
  - "+kubeletRootDir: /var/lib/k0s/kubelet"
refuses:
  --mode proxy: k0sworker.service is both kubelet and the runtime
doctor: [cgroupfs-driver]
