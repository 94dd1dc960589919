# Values for ARC's gha-runner-scale-set chart: runners with two GPUs and a Docker sidecar.
# Set the three images to those in your registry.
githubConfigUrl: https://github.com/example
githubConfigSecret: arc-github-credentials
runnerScaleSetName: mi300-2gpu
# So that no job waits for a pod that was given a failed GPU.
minRunners: 1
maxRunners: 16

template:
  spec:
    nodeSelector:
      runner-health/enabled: "true"
    # The gid of the host's render group.
    securityContext:
      supplementalGroups: [110]
    initContainers:
      # Brings the hooks, and keeps the runner from registering while its GPUs are sick.
      - name: runner-health
        image: runner-health:0.1.0
        command:
          - sh
          - -c
          - cp /usr/libexec/runner-health/static/* /opt/runner-health &&
            exec /opt/runner-health/runner-health-hook wait
        env:
          - {name: RUNNER_HEALTH_SOCKET, value: /opt/runner-health-socket/api.sock}
        securityContext:
          runAsUser: 1001
        # The same number as the runner's, so that the kubelet gives both the same GPUs.
        resources:
          limits: {amd.com/gpu: 2}
        volumeMounts:
          - {name: runner-health, mountPath: /opt/runner-health}
          - {name: runner-health-socket, mountPath: /opt/runner-health-socket, readOnly: true}
      - name: externals
        image: actions-runner:latest
        command: [cp, -r, /home/runner/externals/., /externals]
        volumeMounts:
          - {name: externals, mountPath: /externals}
      - name: docker
        image: docker:dind
        args: [dockerd, "--host=unix:///run/docker/docker.sock", --group=123]
        restartPolicy: Always
        securityContext:
          privileged: true
        startupProbe:
          exec:
            command: [docker, "--host=unix:///run/docker/docker.sock", info]
          periodSeconds: 2
          failureThreshold: 60
        volumeMounts:
          - {name: work, mountPath: /home/runner/_work}
          - {name: externals, mountPath: /home/runner/externals}
          - {name: docker-socket, mountPath: /run/docker}
    containers:
      - name: runner
        image: actions-runner:latest
        command: [/home/runner/run.sh]
        env:
          - {name: DOCKER_HOST, value: "unix:///run/docker/docker.sock"}
          - {name: RUNNER_HEALTH_SOCKET, value: /opt/runner-health-socket/api.sock}
          - {name: ACTIONS_RUNNER_HOOK_JOB_STARTED, value: /opt/runner-health/job-started.sh}
          - {name: ACTIONS_RUNNER_HOOK_JOB_COMPLETED, value: /opt/runner-health/job-completed.sh}
        resources:
          limits: {amd.com/gpu: 2}
        volumeMounts:
          - {name: work, mountPath: /home/runner/_work}
          - {name: docker-socket, mountPath: /run/docker}
          - {name: runner-health, mountPath: /opt/runner-health, readOnly: true}
          - {name: runner-health-socket, mountPath: /opt/runner-health-socket, readOnly: true}
    volumes:
      - {name: work, emptyDir: {}}
      - {name: externals, emptyDir: {}}
      - {name: docker-socket, emptyDir: {}}
      - {name: runner-health, emptyDir: {}}
      # The folder, since a restart of the daemon makes a new socket.
      - name: runner-health-socket
        hostPath: {path: /run/runner-health, type: DirectoryOrCreate}
