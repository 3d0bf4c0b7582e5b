kubelet:
  command: >-
    kubelet --kubeconfig /var/lib/kubelet/kubeconfig --pod-manifest-path=/etc/kubernetes/manifests
    --container-runtime-endpoint=unix://$ROOT/run/containerd/containerd.sock --cgroup-driver=systemd
kubeconfig: {path: /var/lib/kubelet/kubeconfig}
files:
  /etc/systemd/system/kubelet.service: |
    [Service]
    Environment="KUBELET_CONTAINERD_FLAGS=--container-runtime-endpoint=unix://$ROOT/run/containerd/containerd.sock"

dryRun:
  - The cgroup driver is systemd
  - "+kubeconfig: /var/lib/kubelet/kubeconfig"
