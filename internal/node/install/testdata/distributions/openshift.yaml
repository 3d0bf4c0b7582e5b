runtime: {name: cri-o, socket: /run/crio/crio.sock, unit: crio.service}
kubelet:
  command: >-
    kubelet --config=/etc/kubernetes/kubelet.conf --kubeconfig=/var/lib/kubelet/kubeconfig
    --container-runtime-endpoint=$ROOT/run/crio/crio.sock
kubeconfig: {path: /var/lib/kubelet/kubeconfig}
files:
  /etc/os-release: ID="rhcos"
  # These are the times of a two-node cluster's control plane.
  /etc/kubernetes/kubelet.conf: |
    kind: KubeletConfiguration
    apiVersion: kubelet.config.k8s.io/v1beta1
    cgroupDriver: systemd
    shutdownGracePeriod: 90s
    shutdownGracePeriodCriticalPods: 60s
  /etc/systemd/system/kubelet.service: |
    [Unit]
    Requires=crio.service
    [Service]
    ExecStart=/usr/bin/kubelet --container-runtime-endpoint=$ROOT/run/crio/crio.sock
  /etc/machine-config-daemon/currentconfig: |
    {"spec": {"config": {
      "storage": {"files": [{"path": "/etc/kubernetes/kubelet.conf"}]},
      "systemd": {"units": [{"name": "kubelet.service", "dropins": [{"name": "10-mco-default-env.conf"}]}]}
    }}}

dryRun:
  - in crio.service, and kubelet in kubelet.service
  - "+kubeconfig: /var/lib/kubelet/kubeconfig"
  - +ExecStart=/usr/local/bin/gracebridge serve
refuses:
  --mode proxy: "kubelet.service: OpenShift's machine config manages it"
  --replace-kubelet-shutdown: "kubelet.conf: OpenShift's machine config manages it"
doctor: [kubelet-cuts-short]
