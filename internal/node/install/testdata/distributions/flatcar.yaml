kubelet:
  command: kubelet --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml
kubeconfig: {path: /etc/kubernetes/kubelet.conf}
readOnly: [/usr/local/bin]
files:
  /etc/os-release: |
    ID=flatcar
    ID_LIKE=coreos
  /var/lib/kubelet/config.yaml: "containerRuntimeEndpoint: unix://$ROOT/run/containerd/containerd.sock"

dryRun:
  - +ExecStart=/opt/bin/gracebridge serve
