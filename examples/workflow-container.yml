# GPU tests in a container job. The started hook writes the file that selects this runner's GPUs.
name: GPU tests
on: [push]
permissions:
  contents: read

jobs:
  test:
    runs-on: [self-hosted, mi300]
    timeout-minutes: 120
    container:
      image: rocm/pytorch
      # An image's own user may neither open the devices nor write the workspace.
      options: >-
        --user 0 --init --device /dev/kfd --device /dev/dri --shm-size 16g
        --env-file ../../_temp/runner-health.env
    steps:
      - uses: actions/checkout@v4
      - run: python -m pytest -n "${RUNNER_GPU_COUNT:-1}"
