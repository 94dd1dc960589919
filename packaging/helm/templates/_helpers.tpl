{{/* The name of the release's objects. The limit leaves room for their suffixes. */}}
{{- define "runner-health.fullname" -}}
{{- $name := .Values.nameOverride | default .Chart.Name }}
{{- $full := contains $name .Release.Name | ternary .Release.Name (print .Release.Name "-" $name) }}
{{- .Values.fullnameOverride | default $full | trunc 53 | trimSuffix "-" }}
{{- end }}

{{/* A DaemonSet's selector cannot change, so this one label also tells releases apart. */}}
{{- define "runner-health.selector" -}}
app.kubernetes.io/name: {{ include "runner-health.fullname" . }}
{{- end }}

{{/* Every object's labels. Ours win over the operator's. */}}
{{- define "runner-health.labels" -}}
{{- $own := include "runner-health.selector" . | fromYaml }}
{{- $_ := set $own "app.kubernetes.io/instance" .Release.Name }}
{{- $_ := set $own "app.kubernetes.io/managed-by" .Release.Service }}
{{- $_ := set $own "helm.sh/chart" (print .Chart.Name "-" .Chart.Version | replace "+" "_") }}
{{- merge $own (.Values.labels | default dict) | toYaml }}
{{- end }}
