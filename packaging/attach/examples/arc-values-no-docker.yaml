# Runners with two GPUs, whose steps run in the runner's container.
containerMode:
  type: ""
template:
  spec:
    securityContext:
      supplementalGroups: [110] # the host's render group
    containers:
      - name: runner
        image: actions-runner:latest
        command: [/home/runner/run.sh]
        resources:
          limits: {amd.com/gpu: 2}
