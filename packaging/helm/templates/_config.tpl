{{- define "runner-health.config" -}}
[daemon]
mode = {{ .Values.mode }}
discover = no

[kubernetes]
enabled = yes
pods = yes
namespace = {{ join ", " .Values.runnerNamespaces }}
release = {{ .Release.Namespace }}/{{ .Release.Name }}
lease_namespace = {{ .Release.Namespace }}
max_recovering = {{ .Values.recovery.maxAtOnce }}
{{- with .Values.healthSocket }}
health_socket = {{ . }}
{{- end }}
{{- with .Values.maxOut }}
max_out = {{ . }}
{{- end }}
{{- with .Values.recovery.command }}

[recovery]
command = /bin/sh /etc/runner-health/recover.sh
drain = {{ $.Values.recovery.drain }}
{{- end }}

[metrics]
listen = :{{ .Values.metrics.port }}
{{- with .Values.config }}

{{ . }}
{{- end }}
{{- end }}
