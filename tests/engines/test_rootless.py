"""The real runner with its user's own Docker and podman."""

import json

import pytest

from support.machine import CI_UID, DOCKER_CONFIG, RENDER_GID, Machine
from support.waiting import wait_until

pytestmark = [pytest.mark.root, pytest.mark.machine, pytest.mark.runner]

RUNTIME_DIR = f"/run/user/{CI_UID}"
UNITS = "/home/ci/.config/systemd/user"
# As the script starts itself, but its network has no way out, which would need /dev/net/tun.
DOCKER_UNIT = """
[Service]
Environment=PATH=/usr/sbin:/usr/bin:/sbin:/bin _DOCKERD_ROOTLESS_CHILD=1
Environment=DOCKERD_ROOTLESS_ROOTLESSKIT_NET=host
ExecStart=rootlesskit --copy-up=/etc --copy-up=/run --propagation=rslave \
    unshare --net /usr/share/docker.io/contrib/dockerd-rootless.sh
Delegate=yes
"""
OPEN_DEVICES = ": <>/dev/kfd && : <>/dev/dri/renderD128 && : <>/dev/dri/renderD136 && echo opened"


@pytest.fixture
def machine(rig, node):
    machine = Machine(rig)
    machine.write(f"{UNITS}/docker.service", DOCKER_UNIT)
    machine.write("/home/ci/.config/docker/daemon.json", json.dumps(DOCKER_CONFIG))
    machine.write("/home/ci/.config/containers/storage.conf", '[storage]\ndriver = "vfs"\n')
    # Neither can be set under nspawn.
    machine.write("/home/ci/.config/containers/containers.conf",
                  "[containers]\npids_limit = 0\ndefault_sysctls = []\n")
    machine.boot().make_devices().make_box()
    machine.run("set -e; chown -R ci: /home/ci; mkdir /run/whole-proc; "
                # A user may mount /proc only where a whole one is in sight, and nspawn's is not.
                "mount -t proc proc /run/whole-proc; loginctl enable-linger ci; "
                f"systemctl start user@{CI_UID}")
    return machine


def run_job_that_leaves_a_container(machine, engine, socket):
    """Returns the result of a container test that follows it."""
    machine.run(f"tar -C /box -c . | HOME=/home/ci DOCKER_HOST={socket} {engine} import - box",
                user="ci")
    runner = machine.enroll_and_start(machine.add_runner(
        ROCR_VISIBLE_DEVICES="0,1", DOCKER_HOST=socket, XDG_RUNTIME_DIR=RUNTIME_DIR))
    machine.until_finding("docker.engine", "ok")
    own = f"HOME=/home/ci DOCKER_HOST={socket} {engine}"
    machine.run(f"{own} run -d --network none --name operators box sleep 7003", user="ci")

    result = runner.run(
        "job", f"{engine} run --rm --network none $GPU_FLAG box sh -c '{OPEN_DEVICES}'",
        f"{engine} run -d --network none $GPU_FLAG box sleep 7002",
        # Without the flag's groups, the same devices are closed to it.
        f"! {engine} run --rm --network none --device /dev/kfd box sh -c ': <>/dev/kfd'")
    assert result["result"] == "succeeded", runner.job_log("job")
    assert "opened" in runner.job_log("job").replace("echo opened", "")
    wait_until(lambda: machine.run(own + " ps -a --format {{.Names}}", user="ci").stdout ==
               "operators\n", 60, machine.journal)
    assert machine.run("pgrep -xf 'sleep 7002'", check=False).stdout == ""
    assert machine.status().runner("a")["verdict"] == "healthy"

    contents = f"{own} ps -aq; {own} images -aq; {own} network ls -q"
    before = machine.run(contents, user="ci").stdout
    (row,) = json.loads(machine.run("runner-health test --json", check=False).stdout)["containers"]
    # A test that has failed is repeated at once, so its objects may be there for a moment.
    wait_until(lambda: machine.run(contents, user="ci").stdout == before, 60, machine.journal)
    return row


def test_rootless_docker(machine):
    machine.write("/etc/subgid", f"ci:{RENDER_GID}:1\n", append=True)
    machine.run("systemctl --user start docker", user="ci")
    socket = f"unix://{RUNTIME_DIR}/docker.sock"
    wait_until(lambda: machine.run(f"docker -H {socket} info", False, "ci").returncode == 0, 40,
               lambda: machine.run("journalctl -n 40").stdout, pace=0.2)
    row = run_job_that_leaves_a_container(machine, "docker", socket)
    assert row["result"] == "passed", row


def test_rootless_podman(machine):
    machine.run("systemctl --user start podman.socket", user="ci")
    socket = f"unix://{RUNTIME_DIR}/podman/podman.sock"
    row = run_job_that_leaves_a_container(machine, "podman", socket)
    # Rootless podman can attach no network under nspawn, which must not count against the runner.
    assert "on a network of its own" in row["message"] and "in doubt" in row["warning"]
