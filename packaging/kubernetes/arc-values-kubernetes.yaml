# An overlay for ARC's gha-runner-scale-set chart: each job runs in a second pod, which has the GPUs.
#
#     helm install NAME CHART -f YOUR-VALUES.yaml -f arc-values-kubernetes.yaml
#
# Helm replaces a list whole, so your own containers, variables and volumes belong in this file.
# Edit these first, in a copy. They are YAML anchors, so --set does not reach them:
runnerHealth:
  image: &runner-health runner-health:0.2.0
  runnerImage: &runner actions-runner:latest
# Then the job's pod, below. Your own values must give
# containerMode.kubernetesModeWorkVolumeClaim.

containerMode:
  type: kubernetes

template:
  metadata:
    annotations:
      # Any key beside containers and volumes would replace the container hooks' own.
      runner-health/job-pod: |
        spec:
          containers:
            - name: $job
              resources:
                limits: {amd.com/gpu: 2}
  spec:
    nodeSelector:
      runner-health/enabled: "true"
    initContainers:
      # Brings the hooks, and keeps the runner from registering while its node or its GPUs are sick.
      - name: runner-health
        image: *runner-health
        command:
          - sh
          - -c
          - cp /usr/libexec/runner-health/static/* /opt/runner-health &&
            exec /opt/runner-health/runner-health-hook wait
        env:
          - {name: RUNNER_HEALTH_SOCKET, value: /opt/runner-health-socket/api.sock}
        securityContext:
          runAsUser: 1001
        volumeMounts:
          - {name: runner-health, mountPath: /opt/runner-health}
          - {name: runner-health-socket, mountPath: /opt/runner-health-socket, readOnly: true}
    containers:
      - name: runner
        image: *runner
        command: [/home/runner/run.sh]
        env:
          - {name: ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE, value: /etc/job-pod/template.yaml}
          - {name: RUNNER_HEALTH_SOCKET, value: /opt/runner-health-socket/api.sock}
          - {name: ACTIONS_RUNNER_HOOK_JOB_STARTED, value: /opt/runner-health/job-started.sh}
          - {name: ACTIONS_RUNNER_HOOK_JOB_COMPLETED, value: /opt/runner-health/job-completed.sh}
        volumeMounts:
          - {name: job-pod, mountPath: /etc/job-pod, readOnly: true}
          - {name: runner-health, mountPath: /opt/runner-health, readOnly: true}
          - {name: runner-health-socket, mountPath: /opt/runner-health-socket, readOnly: true}
    volumes:
      - name: job-pod
        downwardAPI:
          items:
            - path: template.yaml
              fieldRef: {fieldPath: "metadata.annotations['runner-health/job-pod']"}
      - {name: runner-health, emptyDir: {}}
      # The folder, since a restart of the daemon makes a new socket.
      - name: runner-health-socket
        hostPath: {path: /run/runner-health, type: DirectoryOrCreate}
