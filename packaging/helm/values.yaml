image:
  # Build it from packaging/container/Containerfile, and push it to your registry.
  repository: runner-health
  # Empty for the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Objects are named after the release. A second release's pod waits while the first has the node.
nameOverride: ""
fullnameOverride: ""

# With observe, only the Nodes' conditions and Events are written. Set enforce once those agree with
# what you know of the nodes. Between them, warn gives jobs their variables and acts only on holds.
mode: observe

# The namespaces that have runner pods. An empty list means all. To confine the daemon's rights over
# pods, name them; they must then exist.
runnerNamespaces: []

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

# The nodes with our label, and those that AMD's operator has labelled unless ours says "false".
# Select only nodes with GPUs: any other would be reported as unhealthy.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: runner-health/enabled, operator: In, values: ["true"]}
        - matchExpressions:
            - {key: feature.node.kubernetes.io/amd-gpu, operator: In, values: ["true"]}
            - {key: runner-health/enabled, operator: NotIn, values: ["false"]}
        - matchExpressions:
            - {key: feature.node.kubernetes.io/amd-vgpu, operator: In, values: ["true"]}
            - {key: runner-health/enabled, operator: NotIn, values: ["false"]}
# Narrows that choice.
nodeSelector: {}
# Our own taint is always tolerated.
tolerations:
  - operator: Exists
priorityClassName: system-node-critical

# Labels go on every object, and annotations on the pods.
labels: {}
annotations: {}

# Or OnDelete.
updateStrategy: RollingUpdate
# How many nodes are upgraded at once. On each, the old daemon serves until the new one has started.
maxSurge: 10%
# Needs maxSurge: 0. A node then has no daemon while the new image is pulled.
maxUnavailable: 0

# No CPU limit: every job's start waits for it. Each GPU test takes up to 600 MB, and two may run.
resources:
  requests: {cpu: 20m, memory: 64Mi}
  limits: {memory: 2Gi}

# Added to the daemon's container and pod, such as for a secret that `config` names.
extra: {args: [], env: [], volumeMounts: [], volumes: []}

# For the plain manifests. With Helm, pass --create-namespace.
createNamespace: false
