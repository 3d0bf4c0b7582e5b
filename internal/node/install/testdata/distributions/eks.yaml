kubelet:
  command: kubelet --kubeconfig=/var/lib/kubelet/kubeconfig --config=/etc/kubernetes/kubelet/config.json
kubeconfig: {path: /var/lib/kubelet/kubeconfig, plugin: /usr/bin/aws}
files:
  /etc/os-release: ID="amzn"
  /etc/kubernetes/kubelet/config.json: |
    {
        "cgroupDriver": "systemd",
        "containerRuntimeEndpoint": "unix://$ROOT/run/containerd/containerd.sock",
        "shutdownGracePeriod": "2m30s",
        "shutdownGracePeriodCriticalPods": "30s"
    }

# Kubelet leaves the pod two minutes, which is enough for it.
dryRun:
  - "+kubeconfig: /var/lib/kubelet/kubeconfig"
  - Kubelet's own graceful shutdown is on
