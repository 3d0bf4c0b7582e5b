# With remoteControl on, a node obeys any request on its Node. With this policy, writing one takes the right to
# create "requests" in the group gracebridge.io. cluster-admin and the operators' role have that. It needs Kubernetes 1.30.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gracebridge-requests
  annotations:
    # Deleting the chart's release leaves remoteControl on.
    helm.sh/resource-policy: keep
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A write to a Node's status can change its labels and annotations too.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [nodes, nodes/status]
  variables:
    - name: request
      expression: "object.metadata.?annotations[?'gracebridge.io/request'].orValue('')"
    - name: oldRequest
      expression: "oldObject == null ? '' : oldObject.metadata.?annotations[?'gracebridge.io/request'].orValue('')"
    - name: labelled
      expression: "object.metadata.?labels[?'gracebridge.io/reboot-required'].hasValue()"
    - name: wasLabelled
      expression: "oldObject != null && oldObject.metadata.?labels[?'gracebridge.io/reboot-required'].hasValue()"
    - name: mayAsk
      expression: "authorizer.group('gracebridge.io').resource('requests').name(object.metadata.name).check('create').allowed()"
  validations:
    - expression: "variables.request in ['', variables.oldRequest] || variables.mayAsk"
      message: only those who may create requests.gracebridge.io may send gracebridge a request
      reason: Forbidden
    # An unattended rollout reboots the nodes that have this label.
    - expression: "!variables.labelled || variables.wasLabelled || 'system:nodes' in request.userInfo.groups || variables.mayAsk"
      message: only a node, and those who may create requests.gracebridge.io, may set gracebridge.io/reboot-required
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gracebridge-requests
  annotations:
    helm.sh/resource-policy: keep
spec:
  policyName: gracebridge-requests
  validationActions: [Deny]
