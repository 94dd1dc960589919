# For Prometheus's own config. `instance` must be the node: a pod's address changes with each
# rollout, and the old one would then seem to have gone silent.
scrape_configs:
  - job_name: runner-health
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [runner-health]}
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics, action: keep}
      - {source_labels: [__meta_kubernetes_pod_node_name], target_label: instance}
