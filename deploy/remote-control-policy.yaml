# With remoteControl on, whoever may patch a Node may also drain, reboot and power off that node.
# This policy leaves that to one group. Change the group's name to yours. It needs Kubernetes 1.30.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gracebridge-requests
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A write to a Node's status can change its annotations too.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [nodes, nodes/status]
  variables:
    - name: after
      expression: "object.metadata.?annotations[?'gracebridge.io/request'].orValue('')"
    - name: before
      expression: "oldObject == null ? '' : oldObject.metadata.?annotations[?'gracebridge.io/request'].orValue('')"
  validations:
    - expression: "variables.after in ['', variables.before] || 'node-operators' in request.userInfo.groups"
      message: only the group node-operators may send gracebridge a request
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gracebridge-requests
spec:
  policyName: gracebridge-requests
  validationActions: [Deny]
