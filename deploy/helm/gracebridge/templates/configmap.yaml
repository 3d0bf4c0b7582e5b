{{- if kindIs "map" .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
data:
  # JSON is YAML too, and keeps a priority of 2000000000 from becoming 2e+09.
  config.yaml: {{ toPrettyJson .Values.config | quote }}
{{- end }}
