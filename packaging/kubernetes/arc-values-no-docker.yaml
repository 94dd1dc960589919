# An overlay for ARC's gha-runner-scale-set chart: runners with GPUs, whose steps run in their pod.
#
#     helm install NAME CHART -f YOUR-VALUES.yaml -f arc-values-no-docker.yaml
#
# Helm replaces a list whole, so your own containers, variables and volumes belong in this file.
# Edit these first, in a copy. They are YAML anchors, so --set does not reach them:
runnerHealth:
  image: &runner-health runner-health:0.2.0
  runnerImage: &runner actions-runner:latest
  gpus: &gpus {amd.com/gpu: 2}
  renderGid: &render 110 # the host's

# Neither dind nor kubernetes.
containerMode:
  type: ""

template:
  spec:
    nodeSelector:
      runner-health/enabled: "true"
    securityContext:
      supplementalGroups: [*render]
    initContainers:
      # Brings the hooks, and keeps the runner from registering while its node or its GPUs are sick.
      - name: runner-health
        image: *runner-health
        command:
          - sh
          - -c
          - cp /usr/libexec/runner-health/static/* /opt/runner-health &&
            exec /opt/runner-health/runner-health-hook wait --pod-info /etc/podinfo
        env:
          - {name: RUNNER_HEALTH_SOCKET, value: /opt/runner-health-socket/api.sock}
        securityContext:
          runAsUser: 1001
        # The kubelet gives it the runner's own, by which it writes those files if the daemon is away.
        resources:
          limits: *gpus
        volumeMounts:
          - {name: runner-health, mountPath: /opt/runner-health}
          - {name: runner-health-socket, mountPath: /opt/runner-health-socket, readOnly: true}
          - {name: podinfo, mountPath: /etc/podinfo}
    containers:
      - name: runner
        image: *runner
        command: [/home/runner/run.sh]
        env:
          - {name: RUNNER_HEALTH_SOCKET, value: /opt/runner-health-socket/api.sock}
          - {name: ACTIONS_RUNNER_HOOK_JOB_STARTED, value: /opt/runner-health/job-started.sh}
          - {name: ACTIONS_RUNNER_HOOK_JOB_COMPLETED, value: /opt/runner-health/job-completed.sh}
        resources:
          limits: *gpus
        volumeMounts:
          - {name: podinfo, mountPath: /etc/podinfo}
          - {name: runner-health, mountPath: /opt/runner-health, readOnly: true}
          - {name: runner-health-socket, mountPath: /opt/runner-health-socket, readOnly: true}
    volumes:
      - {name: podinfo, emptyDir: {}}
      - {name: runner-health, emptyDir: {}}
      # The folder, since a restart of the daemon makes a new socket.
      - name: runner-health-socket
        hostPath: {path: /run/runner-health, type: DirectoryOrCreate}
