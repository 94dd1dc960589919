# For `promtool test rules`. Node a has a sick runner, b a held one, c is well and then silent,
# and d is sick and has no runner.
rule_files: [../../packaging/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'runner_health_gpu_in_service{instance="a", gpu="0"}', values: 1x60}
      - {series: 'runner_health_gpu_in_service{instance="c", gpu="0"}', values: 1x60}
      - {series: 'runner_health_gpu_in_service{instance="d", gpu="0"}', values: 1x4 0x55}
      - {series: 'runner_health_brake_engaged{instance="a"}', values: 0x60}
      - {series: 'runner_health_brake_engaged{instance="c"}', values: 0x34 1x25}
      - {series: 'runner_health_gpus_unguarded{instance="a"}', values: 0x60}
      - {series: 'runner_health_gpus_unguarded{instance="d"}', values: 1x60}
      - {series: 'runner_health_drain_given_up{instance="a"}', values: _x35 1x25}
      - {series: 'runner_health_runners_out{instance="a", runner="r"}', values: 0x4 1x55}
      - series: 'runner_health_out_since_timestamp_seconds{instance="a", runner="r", check="gpu.ras"}'
        values: _x5 300x55
      - series: 'runner_health_out_since_timestamp_seconds{instance="b", runner="r", check="hold"}'
        values: -862000x60
      - {series: 'runner_health_gpu_healthy{instance="a", gpu="0000:05:00.0"}', values: 1x4 0x55}
      - {series: 'runner_health_gpu_healthy{instance="c", gpu="0000:05:00.0"}', values: 1x60}
      - series: 'runner_health_jobs_total{instance="a", runner="r", outcome="refused"}'
        values: 0x20 1 2 3 4x36
      - {series: 'runner_health_jobs_total{instance="c", runner="r", outcome="clean"}', values: 0+1x60}
      - {series: 'runner_health_orchestrator_up{instance="a", orchestrator="github"}', values: 0x60}
      - {series: 'runner_health_config_ok{instance="a"}', values: 0x60}
      - {series: 'runner_health_config_ok{instance="c"}', values: 1x60}
      - {series: 'runner_health_last_check_timestamp_seconds{instance="a"}', values: 0+60x60}
      - {series: 'runner_health_last_check_timestamp_seconds{instance="c"}', values: 0+60x20}
      - series: 'runner_health_node_unhealthy_since_timestamp_seconds{instance="a", check="gpu.ras"}'
        values: _x5 300x55
      - series: 'runner_health_node_unhealthy_since_timestamp_seconds{instance="d", check="gpu.driver"}'
        values: _x5 300x55
      - {series: 'runner_health_latched{instance="a"}', values: 0x4 1x55}
      - {series: 'runner_health_gpu_healthy{instance="b", gpu="0000:05:00.0"}', values: 0x60}
      - {series: 'runner_health_gpu_held{instance="b", gpu="0000:05:00.0"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 4m, alertname: RunnerNodeNeedsPerson}
      - eval_time: 5m
        alertname: RunnerNodeNeedsPerson
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: 'a has a latched fault. `runner-health status` there has the next step'
      - {eval_time: 30m, alertname: RunnerNodeUnhealthy}
      - eval_time: 40m
        alertname: RunnerNodeUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning, instance: d, check: gpu.driver}
            exp_annotations: {summary: 'd has been unhealthy for 35m 0s: gpu.driver'}
      - {eval_time: 12m, alertname: RunnerPoolShrunk}
      - {eval_time: 30m, alertname: RunnerOut}
      - {eval_time: 30m, alertname: RunnerNearDeletion}
      - {eval_time: 30m, alertname: RunnerGpuFailed}
      - {eval_time: 20m, alertname: RunnerRefusesJobs}
      - {eval_time: 12m, alertname: RunnerOrchestratorFailing}
      - {eval_time: 25m, alertname: RunnerHealthSilent}
      - eval_time: 40m
        alertname: RunnerPoolShrunk
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 33.33% of the GPUs are out of service}
      - eval_time: 40m
        alertname: RunnerOut
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, runner: r, check: gpu.ras}
            exp_annotations: {summary: 'r on a has been out for 35m 0s: gpu.ras'}
      - eval_time: 40m
        alertname: RunnerNearDeletion
        exp_alerts:
          - exp_labels: {severity: critical, instance: b, runner: r, check: hold}
            exp_annotations: {summary: r on b has been out for over 10 days}
      - eval_time: 40m
        alertname: RunnerGpuFailed
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, gpu: '0000:05:00.0'}
            exp_annotations: {summary: 'GPU 0000:05:00.0 on a fails a check'}
      - eval_time: 40m
        alertname: RunnerRefusesJobs
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, runner: r, outcome: refused}
            exp_annotations: {summary: r on a keeps refusing jobs}
      - eval_time: 40m
        alertname: RunnerOrchestratorFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, orchestrator: github}
            exp_annotations: {summary: a cannot report to github}
      - eval_time: 40m
        alertname: RunnerHealthSilent
        exp_alerts:
          - exp_labels: {severity: warning, instance: c}
            exp_annotations: {summary: runner-health on c has said nothing for 10 minutes}
      - eval_time: 40m
        alertname: RunnerHealthConfigWrong
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: runner-health on a runs on older settings than its config}
      - {eval_time: 30m, alertname: RunnerBrakeEngaged}
      - eval_time: 40m
        alertname: RunnerBrakeEngaged
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: >-
                1 faulty nodes stay in service, since [kubernetes] max_out others are out.
                Look for a cause that they share
      - eval_time: 40m
        alertname: RunnerGpusNotWithheld
        exp_alerts:
          - exp_labels: {severity: warning, instance: d}
            exp_annotations: {summary: Pods can be given a sick or held GPU on d}
      - {eval_time: 30m, alertname: RunnerDrainGivenUp}
      - eval_time: 40m
        alertname: RunnerDrainGivenUp
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: 'a is not repaired, since a job, a pod or a process does not end'

  - interval: 1m
    input_series:
      - {series: 'runner_health_runners_suspect{instance="a", runner="r"}', values: 1x40}
      - {series: 'runner_health_runners_suspect{instance="a", runner="s"}', values: 1x20 0x20}
    alert_rule_test:
      - eval_time: 35m
        alertname: RunnerSuspect
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, runner: r}
            exp_annotations: {summary: r on a fails jobs that its siblings pass}
