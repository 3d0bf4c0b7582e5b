{{- if or (.Values.autoReboot).enabled (and (.Values.rbac).create (include "gracebridge.remoteControl" .)) }}
# Has all the rights that "kubectl gracebridge" needs to drain, reboot and power off nodes. Bind your operators to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "gracebridge.prefix" . }}-operator
rules:
  - {apiGroups: [gracebridge.io], resources: [requests], verbs: [create]}
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  # A right to create cannot be limited to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gracebridge-rollout], verbs: [get, update]}
{{- end }}
