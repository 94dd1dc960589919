# Each job runs in a second pod, which has two GPUs.
containerMode:
  type: kubernetes # ARC also needs kubernetesModeWorkVolumeClaim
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
    # The job's pod goes to the runner's node, so select nodes with GPUs.
    nodeSelector:
      runner-health/enabled: "true"
    containers:
      - name: runner
        image: actions-runner:latest
        command: [/home/runner/run.sh]
        env:
          - {name: ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE, value: /etc/job-pod/template.yaml}
        volumeMounts:
          - {name: job-pod, mountPath: /etc/job-pod, readOnly: true}
    volumes:
      - name: job-pod
        downwardAPI:
          items:
            - path: template.yaml
              fieldRef: {fieldPath: "metadata.annotations['runner-health/job-pod']"}
