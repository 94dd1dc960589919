{{- $name := include "runner-health.fullname" . -}}
{{- $labels := include "runner-health.labels" . | fromYaml }}
{{- if .Values.metrics.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ merge (dict) .Values.metrics.labels $labels | toJson }}
spec:
  selector:
    matchLabels:
      {{- include "runner-health.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      # A pod's address changes with each rollout, and the old one would seem to have gone silent.
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
        - {action: labeldrop, regex: pod}
{{- end }}
{{- if .Values.metrics.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ merge (dict) .Values.metrics.labels $labels | toJson }}
spec:
  {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
{{- if .Values.metrics.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}
data:
  runner-health.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
