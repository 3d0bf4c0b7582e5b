runtime: {socket: /run/k3s/containerd/containerd.sock, unit: rke2-server.service}
kubelet:
  unit: rke2-server.service
  command: >-
    kubelet --kubeconfig=/var/lib/rancher/rke2/agent/kubelet.kubeconfig --cgroup-driver=systemd
    --container-runtime-endpoint=unix://$ROOT/run/k3s/containerd/containerd.sock
    --pod-manifest-path=/var/lib/rancher/rke2/agent/pod-manifests
kubeconfig: {path: /var/lib/rancher/rke2/agent/kubelet.kubeconfig}

dryRun:
  - in rke2-server.service, and kubelet in rke2-server.service
  - "+staticPodPath: /var/lib/rancher/rke2/agent/pod-manifests"
  - +Wants=gracebridge-drain-arm.service
refuses:
  --mode proxy: rke2-server.service is both kubelet and the runtime
