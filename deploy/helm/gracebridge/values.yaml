# Required: where you pushed what "make image" built.
image: ""
imagePullSecrets: []

# Going to proxy, or from it, repoints and restarts kubelet on every node.
mode: auto

# Turn off kubelet's own graceful shutdown, which goes before the drain and may give pods
# less time. On a node where it is on, this edits kubelet's configuration and restarts
# kubelet. Setting it to false restores the configuration. If it is null, each node keeps its choice.
replaceKubeletShutdown: null

# Let whoever may patch a Node drain, reboot and power it off with "kubectl gracebridge".
# If it is null, each node keeps its setting, which is off by default.
remoteControl: null

# If set, this replaces /etc/gracebridge/config.yaml on every node. If it is
# null, each node's file is left alone.
config: null

rbac:
  # Let every node list Nodes. Without that right, pods stay on their node at a power-off that nobody has announced.
  create: true

# Deleting the release leaves the nodes as they are. To take gracebridge off
# them, first upgrade with this set, and wait for the rollout.
uninstall: false

# Where the programs go. If it is empty, each node picks a folder that can hold them.
binDir: ""

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
resources:
  requests: {cpu: 5m, memory: 32Mi}
readinessPeriodSeconds: 60
