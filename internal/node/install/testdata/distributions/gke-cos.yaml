kubelet:
  command: kubelet --kubeconfig=/var/lib/kubelet/kubeconfig --config /home/kubernetes/kubelet-config.yaml
kubeconfig: {path: /var/lib/kubelet/kubeconfig, plugin: /home/kubernetes/bin/gke-exec-auth-plugin}
readOnly: [/usr/local/bin, /opt/bin]
files:
  /etc/os-release: |
    NAME="Container-Optimized OS"
    ID=cos
  # These are a Spot node's times.
  /home/kubernetes/kubelet-config.yaml: |
    containerRuntimeEndpoint: unix://$ROOT/run/containerd/containerd.sock
    shutdownGracePeriod: 30s
    shutdownGracePeriodCriticalPods: 15s

dryRun:
  - +ExecStart=/home/kubernetes/bin/gracebridge serve
  - loses /etc at each boot, so this install ends at the next one
refuses:
  --mode proxy: kubelet would start without the proxy's units
doctor: [kubelet-cuts-short]
