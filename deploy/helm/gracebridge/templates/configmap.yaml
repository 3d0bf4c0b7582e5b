{{- if kindIs "map" .Values.config }}
{{- if or (.Values.config.notify).url (get .Values.config "notify.url") }}
{{- fail "config.notify.url would be readable in a ConfigMap: put it in a Secret, and name that in notifyURLSecret" }}
{{- end }}
{{- $start := toDate "2006" "2000" }}
{{- $least := mustDateModify (toString (.Values.config.minGracePeriod | default "2s")) $start }}
{{- $budget := mustDateModify (toString (.Values.config.shutdownGracePeriod | default "25m")) $start }}
{{- if and ($budget.After $start) ($least.After $budget) }}
{{- fail "config.minGracePeriod must be at most config.shutdownGracePeriod" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
data:
  # JSON is YAML too, and keeps a priority of 2000000000 from becoming 2e+09.
  config.yaml: {{ toPrettyJson .Values.config | quote }}
{{- end }}
