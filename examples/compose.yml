# A runner in a Docker container, with two GPUs. Once it runs: sudo runner-health enroll mi300-a
services:
  mi300-a:
    # Yours, with a runner that is registered as mi300-a in its working folder.
    image: actions-runner:latest
    # The daemon knows it by this name, so the container may be made anew.
    container_name: mi300-a
    restart: unless-stopped
    init: true
    # The first command keeps a sick runner from starting, as after a boot. Before the runner is
    # enrolled, it exits 2.
    command: [sh, -c, '/usr/libexec/runner-health/runner-health-hook wait mi300-a; exec ./run.sh']
    devices: [/dev/kfd, /dev/dri/renderD128, /dev/dri/renderD136]
    # The gid of the host's render group.
    group_add: ["${RENDER_GID:?set it to the output of: stat -c %g /dev/kfd}"]
    shm_size: 16g
    environment:
      ACTIONS_RUNNER_HOOK_JOB_STARTED: /usr/libexec/runner-health/job-started.sh
      ACTIONS_RUNNER_HOOK_JOB_COMPLETED: /usr/libexec/runner-health/job-completed.sh
    volumes:
      - /usr/libexec/runner-health:/usr/libexec/runner-health:ro
      - /run/runner-health:/run/runner-health:ro
