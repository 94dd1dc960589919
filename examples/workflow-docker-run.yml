# GPU tests in a container that a step starts. No step knows the machine.
name: GPU tests
on: [push]
permissions:
  contents: read

jobs:
  runners:
    runs-on: [self-hosted, controller]
    steps:
      - name: Fail now, not after a day in the queue, if the pool is down
        run: runner-health fleet --github "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY_OWNER" --label mi300
        env:
          GH_TOKEN: ${{ secrets.RUNNERS_READ_TOKEN }}

  test:
    needs: runners
    runs-on: [self-hosted, mi300]
    timeout-minutes: 120
    steps:
      - run: runner-health env --require 'arch=gfx942,gpus>=2'
      - uses: actions/checkout@v4
      - name: Test
        run: |
          fallback="--device=/dev/kfd --device=/dev/dri --env-file=$RUNNER_TEMP/runner-health.env"
          read -ra flags <<<"${GPU_FLAG:-$fallback}"
          docker run --rm --init "${flags[@]}" --shm-size=16g -v "$PWD:/src" -w /src \
            -e "PYTORCH_ROCM_ARCH=$RUNNER_GPU_ARCH" rocm/pytorch python -m pytest
