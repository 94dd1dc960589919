# Runners with two GPUs and a Docker sidecar of their own. With dind, ARC would add a second.
containerMode:
  type: ""
template:
  spec:
    securityContext:
      supplementalGroups: [110] # the host's render group
    initContainers:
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
        resources:
          limits: {amd.com/gpu: 2}
        volumeMounts:
          - {name: work, mountPath: /home/runner/_work}
          - {name: docker-socket, mountPath: /run/docker}
    volumes:
      - {name: work, emptyDir: {}}
      - {name: externals, emptyDir: {}}
      - {name: docker-socket, emptyDir: {}}
