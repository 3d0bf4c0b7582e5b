kubelet:
  command: kubelet --kubeconfig=/etc/kubernetes/kubelet/kubeconfig --config=/etc/kubernetes/kubelet/config
kubeconfig: {path: /etc/kubernetes/kubelet/kubeconfig, plugin: /usr/bin/aws-iam-authenticator}
files:
  /etc/os-release: |
    NAME=Bottlerocket
    ID=bottlerocket
    VARIANT_ID=aws-k8s-1.31
  /etc/kubernetes/kubelet/config: "containerRuntimeEndpoint: unix://$ROOT/run/containerd/containerd.sock"

refuses:
  no flags: gracebridge cannot run on Bottlerocket
doctor: [unsupported-system, no-way-in, drain-inactive]
