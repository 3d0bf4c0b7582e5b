runtime: {socket: /run/k3s/containerd/containerd.sock, unit: k3s.service}
kubelet: {unit: k3s.service}
kubeconfig: {path: /var/lib/rancher/k3s/agent/kubelet.kubeconfig}
docker: /run/containerd/containerd.sock
stale: /run/crio/crio.sock
files:
  /sys/fs/cgroup/kubepods.slice/cgroup.procs: ""

dryRun:
  - /run/k3s/containerd/containerd.sock in k3s.service, and kubelet in k3s.service
  - The cgroup driver is systemd
  - "+kubeconfig: /var/lib/rancher/k3s/agent/kubelet.kubeconfig"
  - "+staticPodPath: /var/lib/rancher/k3s/agent/pod-manifests"
  - +After=k3s.service
refuses:
  --mode proxy: k3s.service is both kubelet and the runtime
  --replace-kubelet-shutdown: needs a running kubelet process
