{{- $image := include "gracebridge.image" . }}
{{- $configured := and (kindIs "map" .Values.config) (not .Values.uninstall) }}
{{- $secret := and (.Values.notifyURLSecret).name (not .Values.uninstall) }}
{{- $selector := include "gracebridge.selector" . | fromYaml }}
{{- $own := dict "app.kubernetes.io/version" (replace "+" "_" .Chart.AppVersion) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  updateStrategy: {{ toJson .Values.updateStrategy }}
  minReadySeconds: 10
  template:
    metadata:
      labels: {{ include "gracebridge.strings" (merge $own $selector (.Values.podLabels | default dict)) }}
      annotations: {{ include "gracebridge.strings" (merge (dict "gracebridge.io/config" (toJson .Values.config | sha256sum)) (.Values.podAnnotations | default dict)) }}
    spec:
      # To find kubelet and the runtime, and to reach kubelet's /healthz and the daemon.
      hostPID: true
      hostNetwork: true
      automountServiceAccountToken: false
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      affinity: {{ toJson .Values.affinity }}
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
            {{- if .Values.mode }}
            - --mode={{ .Values.mode }}
            {{- end }}
            {{- if kindIs "bool" .Values.replaceKubeletShutdown }}
            - --replace-kubelet-shutdown={{ .Values.replaceKubeletShutdown }}
            {{- end }}
            {{- if kindIs "bool" .Values.remoteControl }}
            - --remote-control={{ .Values.remoteControl }}
            {{- end }}
            {{- if .Values.binDir }}
            - {{ print "--bin-dir=" .Values.binDir | quote }}
            {{- end }}
            {{- if $configured }}
            - --config-from=/config/config.yaml
            {{- end }}
            {{- if $secret }}
            - --notify-url-from=/notify/url
            {{- end }}
            {{- end }}
            - --host-root=/proc/1/root
          securityContext: {privileged: true}
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            {{- if $configured }}
            - {name: config, mountPath: /config}
            {{- end }}
            {{- if $secret }}
            - {name: notify, mountPath: /notify}
            {{- end }}
      containers:
        # The service runs on the node, and outlives this pod.
        - name: readiness
          image: {{ $image | quote }}
          args: [idle]
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            runAsGroup: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- if not .Values.uninstall }}
          readinessProbe:
            exec:
              command: [/gracebridge, ready]
            periodSeconds: {{ .Values.readinessPeriodSeconds }}
            timeoutSeconds: 20
            failureThreshold: 2
          {{- end }}
          {{- if (.Values.podMonitor).enabled }}
          # The daemon listens here, on the host's network.
          ports:
            - {name: metrics, containerPort: {{ include "gracebridge.metricsPort" . }}}
          {{- end }}
      volumes:
        {{- if $configured }}
        - name: config
          configMap:
            name: {{ .Release.Name }}
        {{- end }}
        {{- if $secret }}
        - name: notify
          secret:
            secretName: {{ (.Values.notifyURLSecret).name | quote }}
            items: [{key: {{ (.Values.notifyURLSecret).key | quote }}, path: url}]
        {{- end }}
