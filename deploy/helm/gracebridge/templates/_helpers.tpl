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
{{- (.Values.podMonitor).port }}
{{- end }}
{{- end }}
