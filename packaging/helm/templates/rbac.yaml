{{- $name := include "runner-health.fullname" . -}}
{{- if .Values.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace }}
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "runner-health.labels" $ | nindent 4 }}
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "runner-health.labels" $ | nindent 4 }}
rules:
  # The taint and the annotations, among them an operator's request.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch, watch]
  {{- if toString .Values.maxOut }}
  # The brake.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  {{- end }}
  # The condition.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "runner-health.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}]
---
# A Node's Events live in the default namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  labels: {{- include "runner-health.labels" $ | nindent 4 }}
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "runner-health.labels" $ | nindent 4 }}
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}]
---
# For the recovery command.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-leases
  labels: {{- include "runner-health.labels" $ | nindent 4 }}
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-leases
  labels: {{- include "runner-health.labels" $ | nindent 4 }}
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-leases}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}]
---
# For [kubernetes] remove_idle. It is bound only where the runner pods are.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-pods
  labels: {{- include "runner-health.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [actions.github.com]
    resources: [ephemeralrunners]
    verbs: [get, delete]
  # For a job pod whose GPU fails.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
{{- range .Values.runnerNamespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if not . }}Cluster{{ end }}RoleBinding
metadata:
  name: {{ $name }}-pods
  labels: {{- include "runner-health.labels" $ | nindent 4 }}
  {{- with . }}
  namespace: {{ . }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-pods}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}]
{{- end }}
---
# For whoever runs `runner-health fleet`. Nobody is bound to it here.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-fleet
  labels: {{- include "runner-health.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list]
  - apiGroups: [actions.github.com]
    resources: [ephemeralrunners]
    verbs: [list]
