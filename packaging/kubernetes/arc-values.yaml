# Made by `make manifests`: packaging/attach, rendered over
# packaging/attach/examples/arc-values.yaml. Render it over your own values instead.
containerMode:
  type: ""
template:
  spec:
    containers:
    - command:
      - /home/runner/run.sh
      env:
      - name: DOCKER_HOST
        value: unix:///run/docker/docker.sock
      - name: RUNNER_HEALTH_SOCKET
        value: /opt/runner-health-socket/api.sock
      - name: ACTIONS_RUNNER_HOOK_JOB_STARTED
        value: /opt/runner-health/job-started.sh
      - name: ACTIONS_RUNNER_HOOK_JOB_COMPLETED
        value: /opt/runner-health/job-completed.sh
      image: actions-runner:latest
      name: runner
      resources:
        limits:
          amd.com/gpu: 2
      volumeMounts:
      - mountPath: /home/runner/_work
        name: work
      - mountPath: /run/docker
        name: docker-socket
      - mountPath: /opt/runner-health
        name: runner-health
        readOnly: true
      - mountPath: /opt/runner-health-socket
        name: runner-health-socket
        readOnly: true
      - mountPath: /etc/podinfo
        name: runner-health-podinfo
    initContainers:
    - command:
      - cp
      - -r
      - /home/runner/externals/.
      - /externals
      image: actions-runner:latest
      name: externals
      volumeMounts:
      - mountPath: /externals
        name: externals
    - args:
      - dockerd
      - --host=unix:///run/docker/docker.sock
      - --group=123
      image: docker:dind
      name: docker
      restartPolicy: Always
      securityContext:
        privileged: true
      startupProbe:
        exec:
          command:
          - docker
          - --host=unix:///run/docker/docker.sock
          - info
        failureThreshold: 60
        periodSeconds: 2
      volumeMounts:
      - mountPath: /home/runner/_work
        name: work
      - mountPath: /home/runner/externals
        name: externals
      - mountPath: /run/docker
        name: docker-socket
    - command:
      - cp
      - -R
      - /usr/libexec/runner-health/static/.
      - /opt/runner-health
      image: runner-health:0.2.0
      imagePullPolicy: IfNotPresent
      name: runner-health-files
      resources:
        limits:
          amd.com/gpu: 2
      securityContext:
        allowPrivilegeEscalation: false
        runAsUser: 65534
      volumeMounts:
      - mountPath: /opt/runner-health
        name: runner-health
    - command:
      - /opt/runner-health/runner-health-hook
      - wait
      - --keep-hooks
      - /opt/runner-health
      - --pod-info
      - /etc/podinfo
      env:
      - name: RUNNER_HEALTH_SOCKET
        value: /opt/runner-health-socket/api.sock
      - name: DOCKER_HOST
        value: unix:///run/docker/docker.sock
      image: actions-runner:latest
      name: runner-health
      resources:
        limits:
          amd.com/gpu: 2
      volumeMounts:
      - mountPath: /opt/runner-health
        name: runner-health
      - mountPath: /opt/runner-health-socket
        name: runner-health-socket
        readOnly: true
      - mountPath: /etc/podinfo
        name: runner-health-podinfo
    securityContext:
      supplementalGroups:
      - 110
    volumes:
    - emptyDir: {}
      name: work
    - emptyDir: {}
      name: externals
    - emptyDir: {}
      name: docker-socket
    - emptyDir: {}
      name: runner-health
    - hostPath:
        path: /run/runner-health
        type: DirectoryOrCreate
      name: runner-health-socket
    - emptyDir: {}
      name: runner-health-podinfo
