# Build it from packaging/container/Containerfile, and push it to your registry.
image: runner-health:0.2.0
imagePullSecrets: []

# With observe, only the Nodes' conditions and Events are written. Set enforce once those agree with
# what you know of the nodes. Between them, warn gives jobs their variables and acts only on holds.
mode: observe

# The namespaces that have runner pods. They must exist. An empty list means all.
runnerNamespaces: [arc-runners]

# Where AMD's device plugin asks which GPUs to withhold. Empty for nowhere.
healthSocket: /var/lib/amd-metrics-exporter/amdgpu_device_metrics_exporter_grpc.socket
kubeletFolder: /var/lib/kubelet
# Mount the host's /opt and /etc/alternatives, for the version of its ROCm and for its ROCr.
hostRocm: true

# The brake: a count of nodes, or a share such as 25%. Empty or 0 for none.
maxOut: ""
recovery:
  # For /bin/sh in the daemon's pod, such as: nsenter -t 1 -m systemctl reboot
  command: ""
  drain: false
  maxAtOnce: 1

# Further lines for runner-health.conf, each under its [section].
config: ""

metrics:
  port: 9835
  # A PodMonitor and a PrometheusRule need the Prometheus operator, which may want labels on them.
  podMonitor: false
  alerts: false
  labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard: false

# A node without a GPU would be unhealthy, and be tainted.
nodeSelector:
  runner-health/enabled: "true"
# No CPU limit: every job's start waits for it. Each GPU test takes up to 600 MB, and two may run.
resources:
  requests: {cpu: 20m, memory: 64Mi}
  limits: {memory: 2Gi}

# Added to the daemon's container and pod, such as for a secret that `config` names.
extra: {args: [], env: [], volumeMounts: [], volumes: []}

# For the plain manifests. With Helm, pass --create-namespace.
createNamespace: false
