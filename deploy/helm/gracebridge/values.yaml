# Required: where you pushed the image from "make dist". Without a tag, it gets the chart's version.
image: ""
imagePullSecrets: []

# Each of the next four leaves every node as it is while it is null.

# auto, proxy, runc or hook. A new node gets auto. Going to proxy, or from it, restarts kubelet.
mode: null
# Turn off kubelet's own graceful shutdown, which goes before the drain and may give pods less time.
# Where it is on, this edits kubelet's configuration and restarts kubelet. False restores the configuration.
replaceKubeletShutdown: null
# Let "kubectl gracebridge" drain, reboot and power off the node. A new node has this off.
remoteControl: null
# This replaces /etc/gracebridge/config.yaml.
config: null

# With remoteControl, let only cluster-admin and those who have the chart's operator role send requests. This needs
# Kubernetes 1.30. Without it, whoever may patch a Node can power it off. The policy stays when the release is deleted.
requestPolicy: true

# A CronJob that reboots the nodes which have the label gracebridge.io/reboot-required. It needs remoteControl.
autoReboot:
  enabled: false
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  # No node starts later than this after the schedule's time. The next run continues.
  startWithin: 3h
  # Further labels that a node must have, such as pool=batch.
  selector: ""
  maxUnavailable: 1
  # Pass over a node whose reboot would leave a workload with no pod. The Job's log and "kubectl gracebridge status" name it.
  noOutage: true
  # Further flags of "kubectl gracebridge reboot", such as --wait-for-jobs=1h. The image has no shell for your own commands.
  args: []
  tolerations: []
  resources:
    requests: {cpu: 10m, memory: 128Mi}

# A Secret in the release's namespace that holds notify.url. A node reads it when the chart's pod starts there.
notifyURLSecret:
  name: ""
  key: url

rbac:
  # Let every node list Nodes. Without that right, pods stay on their node at a power-off that nobody has announced.
  # With remoteControl, also make a ClusterRole for operators.
  create: true

# These need the Prometheus Operator. The PodMonitor also needs a metricsAddress that Prometheus can reach, such as ":9837".
podMonitor:
  enabled: false
  # If config is null, this must be the port of the metricsAddress in the nodes' own files.
  port: null
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# Deleting the release leaves the nodes as they are. To take gracebridge off
# them, first upgrade with this set, and wait for the rollout.
uninstall: false

# Where the programs go. If it is empty, each node picks a folder that can hold them.
binDir: ""

# A pod is ready only while its node is protected, or lacks only a reload of systemd. So a bad upgrade stops at the first node.
updateStrategy:
  type: RollingUpdate
  rollingUpdate: {maxUnavailable: 1}
readinessPeriodSeconds: 20

podLabels: {}
podAnnotations: {}
nodeSelector:
  kubernetes.io/os: linux
# Fargate, EKS Auto Mode and virtual nodes have no host on which gracebridge could be installed.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate, auto]}
            - {key: type, operator: NotIn, values: [virtual-kubelet]}
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
resources:
  requests: {cpu: 5m, memory: 32Mi}
