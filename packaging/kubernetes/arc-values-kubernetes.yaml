# Made by `make manifests`: packaging/attach, rendered over
# packaging/attach/examples/arc-values-kubernetes.yaml. Render it over your own values instead.
containerMode:
  type: kubernetes
template:
  metadata:
    annotations:
      runner-health/job-pod: |
        spec:
          containers:
            - name: $job
              resources:
                limits: {amd.com/gpu: 2}
  spec:
    containers:
    - command:
      - /home/runner/run.sh
      env:
      - name: ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE
        value: /etc/job-pod/template.yaml
      - name: RUNNER_HEALTH_SOCKET
        value: /opt/runner-health-socket/api.sock
      - name: ACTIONS_RUNNER_HOOK_JOB_STARTED
        value: /opt/runner-health/job-started.sh
      - name: ACTIONS_RUNNER_HOOK_JOB_COMPLETED
        value: /opt/runner-health/job-completed.sh
      image: actions-runner:latest
      name: runner
      volumeMounts:
      - mountPath: /etc/job-pod
        name: job-pod
        readOnly: true
      - mountPath: /opt/runner-health
        name: runner-health
        readOnly: true
      - mountPath: /opt/runner-health-socket
        name: runner-health-socket
        readOnly: true
    initContainers:
    - command:
      - cp
      - -R
      - /usr/libexec/runner-health/static/.
      - /opt/runner-health
      image: runner-health:0.2.0
      imagePullPolicy: IfNotPresent
      name: runner-health-files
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
      env:
      - name: RUNNER_HEALTH_SOCKET
        value: /opt/runner-health-socket/api.sock
      - name: ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE
        value: /etc/job-pod/template.yaml
      image: actions-runner:latest
      name: runner-health
      volumeMounts:
      - mountPath: /opt/runner-health
        name: runner-health
      - mountPath: /opt/runner-health-socket
        name: runner-health-socket
        readOnly: true
      - mountPath: /etc/job-pod
        name: job-pod
        readOnly: true
    nodeSelector:
      runner-health/enabled: "true"
    volumes:
    - downwardAPI:
        items:
        - fieldRef:
            fieldPath: metadata.annotations['runner-health/job-pod']
          path: template.yaml
      name: job-pod
    - emptyDir: {}
      name: runner-health
    - hostPath:
        path: /run/runner-health
        type: DirectoryOrCreate
      name: runner-health-socket
