{{- if .Values.metrics.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: runner-health
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.metrics.labels }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: runner-health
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
  name: runner-health
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.metrics.labels }}
spec:
  {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
{{- if .Values.metrics.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: runner-health-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    grafana_dashboard: "1"
data:
  runner-health.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
