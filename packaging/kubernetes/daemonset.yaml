apiVersion: v1
kind: ConfigMap
metadata:
  name: runner-health
  namespace: runner-health
data:
  runner-health.conf: |
    [daemon]
    # Remove this line once the conditions agree with what you know of the nodes.
    mode = observe
    discover = no

    [kubernetes]
    enabled = yes
    pods = yes
    namespace = arc-runners

    [metrics]
    listen = :9835
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: runner-health
  namespace: runner-health
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: runner-health
  template:
    metadata:
      labels:
        app.kubernetes.io/name: runner-health
    spec:
      serviceAccountName: runner-health
      priorityClassName: system-node-critical
      # A node without a GPU would be unhealthy, and be tainted.
      nodeSelector:
        runner-health/enabled: "true"
      # It must run where its own taint is.
      tolerations:
        - operator: Exists
      # KFD and the socket name processes by the host's pids.
      hostPID: true
      terminationGracePeriodSeconds: 5
      containers:
        - name: runner-health
          image: runner-health:0.1.0
          # So that the socket's folder, which runner pods mount, holds nothing else.
          args: [--state-dir, /var/lib/runner-health]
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
            requests: {cpu: 20m, memory: 64Mi}
            # Each GPU test takes up to 600 MB, and two may run at once.
            limits: {memory: 2Gi}
          # Not /healthz, which tells of the node: a restart would not mend that.
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 10
          volumeMounts:
            - {name: config, mountPath: /etc/runner-health, readOnly: true}
            - {name: socket, mountPath: /run/runner-health}
            - {name: state, mountPath: /var/lib/runner-health}
            - {name: dev, mountPath: /dev}
            - {name: tmp, mountPath: /tmp}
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
