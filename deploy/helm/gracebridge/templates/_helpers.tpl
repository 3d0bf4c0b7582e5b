{{- define "gracebridge.selector" -}}
app.kubernetes.io/name: gracebridge
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Helm makes a number or a boolean of a value such as 1 or true, which a label cannot be. */}}
{{- define "gracebridge.strings" -}}
{{- $text := dict }}
{{- range $key, $value := . }}{{ $_ := set $text $key (toString $value) }}{{ end }}
{{- toJson $text }}
{{- end }}

{{/* The names of what belongs to no namespace begin with this. */}}
{{- define "gracebridge.prefix" -}}
{{ .Release.Namespace }}-{{ .Release.Name }}
{{- end }}

{{/* Empty unless the values turn remoteControl on, or count on its being on. */}}
{{- define "gracebridge.remoteControl" -}}
{{- $inConfig := eq (toString (.Values.config).remoteControl | lower) "true" }}
{{- if kindIs "bool" .Values.remoteControl }}
{{- if .Values.remoteControl }}on{{ end }}
{{- else if or $inConfig (.Values.autoReboot).enabled }}on{{ end }}
{{- end }}

{{- define "gracebridge.image" -}}
{{- $image := required "set image to where you pushed the image from 'make dist'" .Values.image }}
{{- if regexMatch "[:@][^/]*$" $image }}{{ $image }}{{ else }}{{ $image }}:{{ .Chart.AppVersion }}{{ end }}
{{- end }}

{{- define "gracebridge.metricsPort" -}}
{{- if kindIs "map" .Values.config }}
{{- $address := toString .Values.config.metricsAddress }}
{{- if or (not (regexMatch ":[0-9]+$" $address)) (regexMatch "^(127\\.|localhost:|\\[::1\\])" $address) }}
{{- fail "podMonitor needs a config.metricsAddress that Prometheus can reach, such as :9837" }}
{{- end }}
{{- regexFind "[0-9]+$" $address }}
{{- else }}
{{- required "podMonitor would have nothing to scrape: set config.metricsAddress, or podMonitor.port if the nodes' own files have that key" (.Values.podMonitor).port }}
{{- end }}
{{- end }}
