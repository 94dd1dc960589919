{{- /*
Takes the release's marks off its Nodes and hosts. This runs after the daemons and their rights are
deleted, so none can put a mark back, and a hook that fails leaves no half-removed daemon at work.
*/ -}}
{{- $name := print (include "runner-health.fullname" .) "-uninstall" -}}

{{- define "runner-health.hook" }}
name: {{ include "runner-health.fullname" . }}-uninstall
labels: {{- include "runner-health.labels" . | nindent 2 }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- /* The hook makes one of these for each Node. It waits for a node that is down, for 30 days. */}}
{{- define "runner-health.hostJob" }}
apiVersion: batch/v1
kind: Job
metadata:
  generateName: {{ include "runner-health.fullname" . | trunc 50 | trimSuffix "-" }}-host-
  labels: {{- include "runner-health.labels" . | nindent 4 }}
spec:
  activeDeadlineSeconds: 2592000
  ttlSecondsAfterFinished: 0
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      tolerations: [{operator: Exists}]
      containers:
        - name: uninstall
          image: {{ include "runner-health.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [runner-health, uninstall, --state-dir, /var/lib/runner-health]
          # As the daemon, since SELinux keeps any other container from the host's files.
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          resources:
            requests: {cpu: "0", memory: "0"}
            limits: {memory: 256Mi}
          volumeMounts:
            - {name: socket, mountPath: /run/runner-health}
            - {name: state, mountPath: /var/lib/runner-health}
      volumes:
        - name: socket
          hostPath: {path: /run/runner-health, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/runner-health, type: DirectoryOrCreate}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "runner-health.hook" . | trim | nindent 2 }}
    helm.sh/hook-weight: "-2"
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "runner-health.hook" . | trim | nindent 2 }}
    helm.sh/hook-weight: "-2"
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "runner-health.hook" . | trim | nindent 2 }}
    helm.sh/hook-weight: "-2"
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get]
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  {{- include "runner-health.hook" $ | trim | nindent 2 }}
    helm.sh/hook-weight: "-1"
  {{- if eq . "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}]
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "runner-health.hook" . | trim | nindent 2 }}
  namespace: {{ .Release.Namespace }}
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 86400
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      # A toleration without a key is left out, since it would let the pod go to a node that is down.
      tolerations:
        {{- range list "runner-health/unhealthy" "amd.com/gpu" "CriticalAddonsOnly" "node-role.kubernetes.io/control-plane" }}
        - {key: {{ . }}, operator: Exists}
        {{- end }}
        {{- range .Values.tolerations }}
        {{- if .key }}
        - {{ toJson . }}
        {{- end }}
        {{- end }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: kubernetes.io/os, operator: In, values: [linux]}]
      containers:
        - name: uninstall
          image: {{ include "runner-health.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [runner-health, uninstall, {{ print .Release.Namespace "/" .Release.Name | quote }}]
          args: [--job, {{ include "runner-health.hostJob" . | fromYaml | toJson | quote }}]
          securityContext:
            runAsUser: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 20m, memory: 64Mi}
