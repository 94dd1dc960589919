{{- if not .Values.updateStrategy }}
{{- fail "updateStrategy is missing. --reuse-values hides this chart's defaults: use --reset-then-reuse-values" }}
{{- end }}
{{- $name := include "runner-health.fullname" . }}
{{- /* A DaemonSet with a new name replaces all pods at once, and nothing withholds a GPU meanwhile. */}}
{{- if and .Release.IsUpgrade (not .Values.fullnameOverride) }}
  {{- range (lookup "apps/v1" "DaemonSet" .Release.Namespace "").items }}
    {{- if and (eq (dig "annotations" "meta.helm.sh/release-name" "" .metadata) $.Release.Name) (ne .metadata.name $name) }}
      {{- fail (printf "this would rename the DaemonSet, and so replace all its pods at once. Set fullnameOverride=%s to keep its name, or fullnameOverride=%s to go ahead" .metadata.name $name) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- /* Two releases on a node would take it from each other, so the one that is there keeps it. */}}
{{- $affinity := deepCopy (.Values.affinity | default dict) }}
{{- $apart := $affinity.podAntiAffinity | default dict }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $others := dict "matchExpressions" (list
      (dict "key" "runner-health/daemon" "operator" "Exists")
      (dict "key" "app.kubernetes.io/instance" "operator" "NotIn" "values" (list .Release.Name))) }}
{{- $_ := set $apart $required (append (get $apart $required | default list)
      (dict "topologyKey" "kubernetes.io/hostname" "namespaceSelector" dict "labelSelector" $others)) }}
{{- $_ := set $affinity "podAntiAffinity" $apart -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "runner-health.labels" $ | nindent 4 }}
  namespace: {{ .Release.Namespace }}
data:
  runner-health.conf: |
{{ include "runner-health.config" . | indent 4 | replace "\n    \n" "\n\n" }}
  {{- with .Values.recovery.command }}
  recover.sh: {{ toJson . }}
  {{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  labels: {{- include "runner-health.labels" $ | nindent 4 }}
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels:
      {{- include "runner-health.selector" . | nindent 6 }}
  updateStrategy:
    type: {{ .Values.updateStrategy }}
    {{- if eq .Values.updateStrategy "RollingUpdate" }}
    rollingUpdate:
      maxSurge: {{ .Values.maxSurge }}
      maxUnavailable: {{ .Values.maxUnavailable }}
    {{- end }}
  template:
    metadata:
      labels: {{- include "runner-health.labels" . | nindent 8 }}
        runner-health/daemon: "true"
      annotations:
        {{- with .Values.annotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        # So that a change of the config restarts the daemon. Jobs carry on.
        runner-health/config: {{ include "runner-health.config" . | sha256sum | trunc 16 | quote }}
    spec:
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      serviceAccountName: {{ $name }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        {{- toYaml $affinity | nindent 8 }}
      tolerations:
        # Only the daemon lifts this taint, so it must run where the taint is.
        - {key: runner-health/unhealthy, operator: Exists}
        {{- with .Values.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      # KFD and the socket name processes by the host's pids.
      hostPID: true
      terminationGracePeriodSeconds: 5
      containers:
        - name: runner-health
          image: {{ include "runner-health.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          # --state-dir, so that the socket's folder, which runner pods mount, holds nothing else.
          args: [--state-dir, /var/lib/runner-health, --take-over{{ range .Values.extra.args }}, {{ toJson . }}{{ end }}]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- range .Values.extra.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.metrics.port }}
          # It opens every GPU and the kernel log, and enters the runner pods' mounts.
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          # No CPU limit: every job's start waits for it.
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          # Not /healthz, which tells of the node: a restart would not mend that.
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 10
          # A rollout stops at a daemon that does not come up.
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 10
          volumeMounts:
            - {name: config, mountPath: /etc/runner-health, readOnly: true}
            - {name: socket, mountPath: /run/runner-health}
            - {name: state, mountPath: /var/lib/runner-health}
            - {name: dev, mountPath: /dev}
            - {name: tmp, mountPath: /tmp}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            {{- with .Values.healthSocket }}
            - {name: health, mountPath: {{ dir . }}}
            {{- end }}
            {{- if .Values.hostRocm }}
            - {name: opt, mountPath: /opt, readOnly: true}
            - {name: alternatives, mountPath: /etc/alternatives, readOnly: true}
            {{- end }}
            {{- range .Values.extra.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: socket
          hostPath: {path: /run/runner-health, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/runner-health, type: DirectoryOrCreate}
        # A privileged container's own /dev is a copy, which misses a reloaded driver's devices.
        - name: dev
          hostPath: {path: /dev, type: Directory}
        - name: tmp
          emptyDir: {}
        - name: pod-resources
          hostPath: {path: {{ .Values.kubeletFolder }}/pod-resources, type: Directory}
        # The names of its folders tell which pod has which UID.
        - name: pod-logs
          hostPath: {path: /var/log/pods, type: Directory}
        {{- with .Values.healthSocket }}
        - name: health
          hostPath: {path: {{ dir . }}, type: DirectoryOrCreate}
        {{- end }}
        {{- if .Values.hostRocm }}
        - name: opt
          hostPath: {path: /opt, type: DirectoryOrCreate}
        # /opt/rocm is a link through this.
        - name: alternatives
          hostPath: {path: /etc/alternatives, type: DirectoryOrCreate}
        {{- end }}
        {{- range .Values.extra.volumes }}
        - {{ toJson . }}
        {{- end }}
