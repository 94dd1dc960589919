# Made by `make manifests`, from packaging/helm.
apiVersion: v1
kind: ConfigMap
metadata:
  name: runner-health
  labels:
    app.kubernetes.io/instance: runner-health
    app.kubernetes.io/name: runner-health
  namespace: runner-health
data:
  runner-health.conf: |
    [daemon]
    mode = observe
    discover = no

    [kubernetes]
    enabled = yes
    pods = yes
    namespace = arc-runners
    release = runner-health/runner-health
    lease_namespace = runner-health
    max_recovering = 1
    health_socket = /var/lib/amd-metrics-exporter/amdgpu_device_metrics_exporter_grpc.socket

    [metrics]
    listen = :9835
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: runner-health
  labels:
    app.kubernetes.io/instance: runner-health
    app.kubernetes.io/name: runner-health
  namespace: runner-health
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: runner-health
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 10%
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: runner-health
        app.kubernetes.io/name: runner-health
        runner-health/daemon: "true"
      annotations:
        # So that a change of the config restarts the daemon. Jobs carry on.
        runner-health/config: "e44db7327ce86990"
    spec:
      serviceAccountName: runner-health
      priorityClassName: system-node-critical
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: runner-health/enabled
                operator: In
                values:
                - "true"
            - matchExpressions:
              - key: feature.node.kubernetes.io/amd-gpu
                operator: In
                values:
                - "true"
              - key: runner-health/enabled
                operator: NotIn
                values:
                - "false"
            - matchExpressions:
              - key: feature.node.kubernetes.io/amd-vgpu
                operator: In
                values:
                - "true"
              - key: runner-health/enabled
                operator: NotIn
                values:
                - "false"
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchExpressions:
              - key: runner-health/daemon
                operator: Exists
              - key: app.kubernetes.io/instance
                operator: NotIn
                values:
                - runner-health
            namespaceSelector: {}
            topologyKey: kubernetes.io/hostname
      tolerations:
        # Only the daemon lifts this taint, so it must run where the taint is.
        - {key: runner-health/unhealthy, operator: Exists}
        - operator: Exists
      # KFD and the socket name processes by the host's pids.
      hostPID: true
      terminationGracePeriodSeconds: 5
      containers:
        - name: runner-health
          image: "runner-health:0.2.0"
          imagePullPolicy: IfNotPresent
          # --state-dir, so that the socket's folder, which runner pods mount, holds nothing else.
          args: [--state-dir, /var/lib/runner-health, --take-over]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 9835
          # It opens every GPU and the kernel log, and enters the runner pods' mounts.
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          # No CPU limit: every job's start waits for it.
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 20m
              memory: 64Mi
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
            - {name: health, mountPath: /var/lib/amd-metrics-exporter}
            - {name: opt, mountPath: /opt, readOnly: true}
            - {name: alternatives, mountPath: /etc/alternatives, readOnly: true}
      volumes:
        - name: config
          configMap: {name: runner-health}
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
          hostPath: {path: /var/lib/kubelet/pod-resources, type: Directory}
        # The names of its folders tell which pod has which UID.
        - name: pod-logs
          hostPath: {path: /var/log/pods, type: Directory}
        - name: health
          hostPath: {path: /var/lib/amd-metrics-exporter, type: DirectoryOrCreate}
        - name: opt
          hostPath: {path: /opt, type: DirectoryOrCreate}
        # /opt/rocm is a link through this.
        - name: alternatives
          hostPath: {path: /etc/alternatives, type: DirectoryOrCreate}
