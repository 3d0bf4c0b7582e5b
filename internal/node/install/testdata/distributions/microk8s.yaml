runtime: {socket: /var/snap/microk8s/common/run/containerd.sock, unit: snap.microk8s.daemon-containerd.service}
kubelet: {unit: snap.microk8s.daemon-kubelite.service}
kubeconfig: {path: /var/snap/microk8s/current/credentials/kubelet.config}
docker: /run/containerd/containerd.sock
files:
  /sys/fs/cgroup/kubepods/cgroup.procs: ""

dryRun:
  - in snap.microk8s.daemon-containerd.service, and kubelet in snap.microk8s.daemon-kubelite.service
  - "+kubeconfig: /var/snap/microk8s/current/credentials/kubelet.config"
  - "+kubeletRootDir: /var/snap/microk8s/common/var/lib/kubelet"
  - +Before=snap.microk8s.daemon-kubelite.service
refuses:
  --mode proxy: proxy mode needs kubelet running
  --replace-kubelet-shutdown: needs a running kubelet process
doctor: [cgroupfs-driver]
