# Values for ARC's gha-runner-scale-set, in the shapes that fleets use. Each key is one fleet.
no Docker:
  githubConfigSecret: {github_token: not-for-printing}
  template:
    metadata:
      labels: {team: kernels}
    spec:
      imagePullSecrets: [{name: theirs}]
      securityContext: {runAsUser: 1000680000, supplementalGroups: [44, 992]}
      containers:
        - name: runner
          image: fleet/rocm-runner:7
          imagePullPolicy: Always
          command: [/home/runner/run.sh]
          securityContext: {privileged: true, runAsGroup: 0}
          resources:
            requests: {cpu: 12, memory: 200Gi, ephemeral-storage: 80Gi}
            limits: {amd.com/cpx_nps4: 8}

dind by containerMode:
  containerMode: {type: dind}
  template:
    spec:
      tolerations: [{key: amd.com/gpu, operator: Exists}]
      containers:
        - name: runner
          image: fleet/rocm-runner:7
          command: [/home/runner/run.sh]
          env: [{name: CCACHE_DIR, value: /cache}]
          resources: {limits: {amd.com/gpu: 8}}
          volumeMounts: [{name: cache, mountPath: /cache}]
      volumes: [{name: cache, persistentVolumeClaim: {claimName: ccache}}]

dind by hand:
  template:
    spec:
      initContainers:
        - name: externals
          image: fleet/rocm-runner:7
          command: [cp, -r, /home/runner/externals/., /out]
          volumeMounts: [{name: externals, mountPath: /out}]
      containers:
        - name: dind
          image: docker:dind
          securityContext: {privileged: true}
          volumeMounts:
            - {name: socket, mountPath: /var/run}
            - {name: externals, mountPath: /home/runner/externals}
        - name: runner
          image: fleet/rocm-runner:7
          command: [/home/runner/run.sh]
          env:
            - {name: DOCKER_HOST, value: "unix:///var/run/docker.sock"}
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          resources: {limits: {amd.com/gpu: 1}}
          volumeMounts: [{name: socket, mountPath: /var/run}]
      volumes: [{name: socket, emptyDir: {}}, {name: externals, emptyDir: {}}]

a command that writes gha-render-devices:
  template:
    spec:
      containers:
        - name: runner
          image: fleet/rocm-runner:7
          command: [sh, -c]
          args:
            - |
              # {{ not a template }}
              flags=$(printf -- ' --device %s' /dev/dri/renderD*)
              echo "--group-add 110$flags" >/etc/podinfo/gha-render-devices
              exec /home/runner/run.sh
          resources: {limits: {amd.com/gpu: 2}}

kubernetes:
  containerMode:
    type: kubernetes
    kubernetesModeWorkVolumeClaim:
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: 50Gi}}
  template:
    spec: &with-job-pods
      serviceAccountName: makes-pods
      nodeSelector: {pool: runners}
      containers:
        - name: runner
          image: fleet/runner:7
          command: [/home/runner/run.sh]
          env:
            - {name: ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE, value: /home/runner/pods/job.yaml}
          resources: {limits: {cpu: 250m, memory: 1Gi}}
          volumeMounts:
            - {name: wrapper, mountPath: /home/runner/pod}
            - {name: job-pod, mountPath: /home/runner/pods/}
      volumes:
        - {name: wrapper, configMap: {name: wrapper}}
        - {name: job-pod, configMap: {name: job-pod}}

kubernetes-novolume:
  containerMode: {type: kubernetes-novolume}
  template:
    spec: *with-job-pods
