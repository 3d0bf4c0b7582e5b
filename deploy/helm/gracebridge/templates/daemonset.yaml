{{- $image := required "set image to where you pushed what 'make image' built" .Values.image }}
{{- $configured := kindIs "map" .Values.config }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: gracebridge
      app.kubernetes.io/instance: {{ .Release.Name }}
  # A pod is ready only while its node is protected, or lacks only a reload of systemd.
  # So a bad upgrade stops at the first node.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 1}
  minReadySeconds: 10
  template:
    metadata:
      labels: *labels
      annotations:
        gracebridge.io/config: {{ toJson .Values.config | sha256sum | quote }}
    spec:
      # To find kubelet and the runtime, and to reach kubelet's /healthz.
      hostPID: true
      hostNetwork: true
      automountServiceAccountToken: false
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      initContainers:
        - name: install
          image: {{ $image | quote }}
          args:
            {{- if .Values.uninstall }}
            - uninstall
            {{- else }}
            - install
            - --accept-pending
            - --mode={{ .Values.mode }}
            {{- if kindIs "bool" .Values.replaceKubeletShutdown }}
            - --replace-kubelet-shutdown={{ .Values.replaceKubeletShutdown }}
            {{- end }}
            {{- if kindIs "bool" .Values.remoteControl }}
            - --remote-control={{ .Values.remoteControl }}
            {{- end }}
            {{- if .Values.binDir }}
            - --bin-dir={{ .Values.binDir }}
            {{- end }}
            {{- if $configured }}
            - --config-from=/config/config.yaml
            {{- end }}
            {{- end }}
            - --host-root=/proc/1/root
          securityContext: {privileged: true}
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- if $configured }}
          volumeMounts: [{name: config, mountPath: /config}]
          {{- end }}
      containers:
        # The service runs on the node, and outlives this pod.
        - name: readiness
          image: {{ $image | quote }}
          args: [idle]
          resources: {{ toJson .Values.resources }}
          {{- if not .Values.uninstall }}
          securityContext: {privileged: true}
          readinessProbe:
            exec:
              command: [/gracebridge, doctor, --accept-pending, --host-root=/proc/1/root]
            periodSeconds: {{ .Values.readinessPeriodSeconds }}
            timeoutSeconds: 60
            failureThreshold: 2
          {{- end }}
      {{- if $configured }}
      volumes:
        - name: config
          configMap:
            name: {{ .Release.Name }}
      {{- end }}
