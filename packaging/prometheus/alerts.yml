groups:
  - name: runner-health
    rules:
      # By GPUs, since under Kubernetes a sick node has no runner left to count.
      - alert: RunnerPoolShrunk
        expr: 1 - avg(runner_health_gpu_in_service) > 0.25
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the GPUs are out of service'

      # Waiting will not end it.
      - alert: RunnerNodeNeedsPerson
        expr: runner_health_latched == 1
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} has a latched fault. `runner-health status` there has the next step'

      # Most faults pass within minutes, and need nobody.
      - alert: RunnerOut
        expr: time() - runner_health_out_since_timestamp_seconds{check!="hold"} > 30 * 60
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.runner }} on {{ $labels.instance }} has been out for
            {{ $value | humanizeDuration }}: {{ $labels.check }}

      # GitHub deletes a runner that has been offline for 14 days.
      - alert: RunnerNearDeletion
        expr: time() - runner_health_out_since_timestamp_seconds > 10 * 86400
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.runner }} on {{ $labels.instance }} has been out for over 10 days'

      # Under Kubernetes, a failed node or GPU may have no runner to show it.
      - alert: RunnerNodeUnhealthy
        expr: >-
          time() - runner_health_node_unhealthy_since_timestamp_seconds > 30 * 60
          unless on (instance) runner_health_runners_out > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} has been unhealthy for {{ $value | humanizeDuration }}:
            {{ $labels.check }}

      - alert: RunnerGpuFailed
        expr: runner_health_gpu_healthy == 0 unless runner_health_gpu_held
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: 'GPU {{ $labels.gpu }} on {{ $labels.instance }} fails a check'

      # A runner that is withdrawn in time refuses hardly any.
      - alert: RunnerRefusesJobs
        expr: increase(runner_health_jobs_total{outcome="refused"}[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.runner }} on {{ $labels.instance }} keeps refusing jobs'

      - alert: RunnerBrakeEngaged
        expr: sum(runner_health_brake_engaged) > 0
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $value }} faulty nodes stay in service, since [kubernetes] max_out others are out.
            Look for a cause that they share

      # Where the device plugin does not ask us, the taint normally keeps pods away.
      - alert: RunnerGpusNotWithheld
        expr: runner_health_gpus_unguarded > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Pods can be given a sick or held GPU on {{ $labels.instance }}'

      - alert: RunnerDrainGivenUp
        expr: runner_health_drain_given_up == 1
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is not repaired, since a job, a pod or a process does not end'

      # A sound runner's bad luck ends with its next success, which seldom takes this long.
      - alert: RunnerSuspect
        expr: runner_health_runners_suspect > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.runner }} on {{ $labels.instance }} fails jobs that its siblings pass'

      - alert: RunnerOrchestratorFailing
        expr: runner_health_orchestrator_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot report to {{ $labels.orchestrator }}'

      - alert: RunnerHealthConfigWrong
        expr: runner_health_config_ok == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'runner-health on {{ $labels.instance }} runs on older settings than its config'

      # A textfile outlives its writer, and a scrape fails without one. Jobs then run unchecked.
      - alert: RunnerHealthSilent
        expr: time() - max_over_time(runner_health_last_check_timestamp_seconds[6h]) > 10 * 60
        labels: {severity: warning}
        annotations:
          summary: 'runner-health on {{ $labels.instance }} has said nothing for 10 minutes'
