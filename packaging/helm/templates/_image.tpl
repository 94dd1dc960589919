{{- define "runner-health.image" -}}
{{- if kindIs "string" .Values.image }}
{{- fail (printf "image is %q, but it takes the keys image.repository and image.tag" .Values.image) }}
{{- end }}
{{- with .Values.image }}
{{- .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}
{{- end }}
{{- end }}
