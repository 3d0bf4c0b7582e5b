{{- if and (.Values.autoReboot).enabled (not .Values.uninstall) }}
{{- $auto := .Values.autoReboot }}
{{- $name := printf "%s-auto-reboot" (trunc 40 .Release.Name | trimSuffix "-") }}
{{- if not (include "gracebridge.remoteControl" .) }}
{{- fail "autoReboot needs remoteControl" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "gracebridge.prefix" . }}-auto-reboot
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "gracebridge.prefix" . }}-operator
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
spec:
  schedule: {{ required "autoReboot needs a schedule" $auto.schedule | quote }}
  timeZone: {{ required "autoReboot needs a timeZone" $auto.timeZone | quote }}
  concurrencyPolicy: Forbid
  # A run that has missed its time must not open its window at another.
  startingDeadlineSeconds: 600
  jobTemplate:
    spec:
      # A pod that its own node's reboot has stopped is replaced, and the next one continues. Any other failure fails the Job.
      backoffLimit: 0
      podFailurePolicy:
        rules:
          - action: Ignore
            onPodConditions: [{type: DisruptionTarget}]
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: {{ $name }}
          nodeSelector: {kubernetes.io/os: linux}
          tolerations: {{ toJson $auto.tolerations }}
          imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
          containers:
            - name: reboot
              image: {{ include "gracebridge.image" . | quote }}
              command: [/kubectl-gracebridge]
              args:
                - reboot
                - --yes
                - --allow-empty
                - {{ list "gracebridge.io/reboot-required" $auto.selector | compact | join "," | print "--selector=" | quote }}
                - --reason=$(JOB)
                - --window=$(JOB)
                - {{ required "autoReboot needs startWithin" $auto.startWithin | print "--start-within=" | quote }}
                - {{ $auto.maxUnavailable | default 1 | print "--max-unavailable=" | quote }}
                - --no-outage={{ ne (toString $auto.noOutage) "false" }}
                {{- range $auto.args }}
                - {{ quote . }}
                {{- end }}
              env:
                - name: JOB
                  valueFrom: {fieldRef: {fieldPath: "metadata.labels['job-name']"}}
              resources: {{ toJson $auto.resources }}
              terminationMessagePolicy: FallbackToLogsOnError
              securityContext:
                runAsNonRoot: true
                runAsUser: 65534
                runAsGroup: 65534
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
{{- end }}
