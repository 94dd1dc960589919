"""The real runner in containers of a real Docker engine."""

import json
import subprocess

import pytest
import yaml

from support.machine import CI_UID, DOCKER_CONFIG, RENDER_GID, Machine
from support.real_runner import CACHE, RUNTIME, RealRunner
from support.rig import SOURCE
from support.waiting import wait_until

pytestmark = [pytest.mark.root, pytest.mark.machine, pytest.mark.runner]

HOOKS = "/usr/local/libexec/runner-health"
OUR_MOUNTS = f"-v {HOOKS}:{HOOKS}:ro -v /run/runner-health:/run/runner-health:ro"
AS_USER = f"--user {CI_UID}:{CI_UID} --group-add {RENDER_GID}"
LIBRARIES = "c m dl rt pthread util resolv tinfo"
SHOW = 'echo "count=$RUNNER_GPU_COUNT flag=$GPU_FLAG"'


@pytest.fixture
def machine(rig, node):
    """With an image "runner" that has bash and libc, and none of our libraries."""
    machine = Machine(rig).boot().make_devices()
    machine.start_docker()
    machine.run(f"set -e; cd /box; mkdir -p usr lib lib64; mkdir -m 1777 tmp; ln -s ../bin usr; "
                f"cp /bin/bash bin; cp /lib64/ld-linux* lib64; for name in {LIBRARIES}; do "
                "cp /lib/x86_64-linux-gnu/lib$name.so.? lib; done; "
                "tar -c . | docker import - runner")
    return machine


def make_runner(rig, name, **options):
    runner = RealRunner(rig, name, **options)
    subprocess.run(["chown", "-hR", f"{CI_UID}:{CI_UID}", runner.directory], check=True)
    return runner


def run_container(machine, runner, options, folder="/home/runner", command="./run.sh"):
    polls = len(runner.events("session"))
    variables = " ".join(f"-e {name}={value}" for name, value in RUNTIME.items())
    machine.run(f"docker rm -f {runner.name}-box; docker run -d --name {runner.name}-box "
                f"--network host -v {CACHE}:{CACHE}:ro -v {runner.directory}:{folder} -w {folder} "
                f"-e HOME={folder} {variables} --device /dev/kfd --device /dev/dri/renderD128 "
                f"--device /dev/dri/renderD136 {options} runner {command}")
    runner.until_event("session", count=polls + 1)


def inspect(machine, name):
    return json.loads(machine.run(f"docker inspect {name}").stdout)[0]


def run_as_job(machine, name, command):
    """In the container's cgroup, but with the host's programs."""
    pid = inspect(machine, name)["State"]["Pid"]
    return machine.run(f"echo $$ >/sys/fs/cgroup$(cut -d: -f3 /proc/{pid}/cgroup | tail -1)"
                       f"/cgroup.procs; {command}", check=False)


def until_found(machine, name, minors):
    return machine.until(lambda report: any(
        (runner["name"], runner["render_minors"], runner["state"]) == (name, minors, "idle")
        for runner in report["runners"]), 60)


def expect_job(runner, name, minors):
    result = runner.result(name)
    assert (result["result"], result["annotations"]) == ("succeeded", []), runner.job_log(name)
    devices = " ".join(f"--device=/dev/dri/renderD{minor}" for minor in minors)
    assert f"count=2 flag=--device=/dev/kfd {devices} --group-add" in runner.job_log(name)


def test_container_is_judged_on_its_own_gpus_and_goes_out_without_a_restart(rig, node, machine):
    runner = make_runner(rig, "a")
    # With this variable, as in the makers' image, run.sh takes its child's pause for the end.
    options = f"--restart always {OUR_MOUNTS} -e RUNNER_MANUALLY_TRAP_SIG=1"
    run_container(machine, runner, options)
    assert until_found(machine, "a", [128, 136]).runner("a")["container"] == "a-box"
    assert "and was restarted" in machine.run("runner-health enroll --all").stdout
    runner.queue("first", SHOW, "setsid sleep 7001 >/dev/null 2>&1 &",
                 f"{HOOKS}/runner-health-hook env --require 'gpus>=2'")
    expect_job(runner, "first", [128, 136])
    wait_until(lambda: not machine.run("pgrep -xf 'sleep 7001'", check=False).stdout)

    node.gpus[2].set_device(open_error=5)
    assert machine.until_verdict("unhealthy").verdicts() == {"a": "healthy"}
    started = inspect(machine, "a-box")["State"]["StartedAt"]
    node.gpus[1].set_device(open_error=5)
    machine.until_state("a", "withdrawn")
    runner.queue("waits", SHOW)
    machine.run("systemctl restart runner-health")
    assert machine.until_state("a", "withdrawn").runner("a")["render_minors"] == [128, 136]
    assert inspect(machine, "a-box")["State"]["StartedAt"] == started
    assert runner.events("acquirejob", "waits") == []
    node.gpus[1].set_device()
    expect_job(runner, "waits", [128, 136])

    # Its root is a job, and no operator.
    assert "only root" in run_as_job(machine, "a-box", "runner-health hold").stderr

    machine.run("runner-health hold a; docker stop -t 0 a-box")
    machine.until_state("a", "down")
    machine.run("runner-health release a", check=False)
    assert machine.until_state("a", "down").runner("a")["verdict"] == "healthy"
    assert not inspect(machine, "a-box")["State"]["Running"]


def test_stopped_engine_is_not_woken_from_a_container_that_outlives_it(rig, machine):
    machine.write("/etc/docker/daemon.json", json.dumps(DOCKER_CONFIG | {"live-restore": True}))
    machine.run("systemctl restart docker")
    run_container(machine, make_runner(rig, "a"),
                  f"{OUR_MOUNTS} -v /run/docker.sock:/docker.sock "
                  "-e DOCKER_HOST=unix:///docker.sock")
    until_found(machine, "a", [128, 136])
    machine.until_finding("docker.leftovers", "ok")
    (row,) = json.loads(machine.run("runner-health test --json", check=False).stdout)["containers"]
    assert row["result"] == "passed", row
    machine.run("systemctl stop docker.service")
    assert "is stopped" in machine.until_finding("docker.engine", "fail")["message"]
    machine.until_finding("docker.leftovers", "skip")
    assert machine.unit_state("docker") == "inactive"


def test_enroll_names_what_a_container_lacks_and_changes_nothing(rig, machine):
    runner = make_runner(rig, "a")
    run_container(machine, runner, "", command="bin/Runner.Listener run")
    for operand in "a-box", runner.directory, "--all":
        result = machine.run(f"runner-health enroll {operand}", check=False)
        assert result.returncode == 2 and f": {OUR_MOUNTS}\n" in result.stderr
        assert "with --init" in result.stderr
    assert "neither a folder nor a container" in machine.run(
        "runner-health enroll b-box", check=False).stderr
    assert (runner.directory / ".env").read_text() == ""
    assert machine.run("ls /etc/runner-health/conf.d").stdout == ""

    # Enrolled all the same, it is left running, since its end would only start the next.
    machine.configure("[runner a]\ncontainer = a-box\nenrolled = yes")
    assert "--init" in machine.until_finding("runner.service", "warn", "a-box")["advice"]
    assert not machine.status().runner("a")["enforced"]


def test_folder_of_the_host_in_a_container_without_a_restart_policy(rig, node, machine):
    runner = make_runner(rig, "a")
    machine.run(f"runner-health enroll {runner.directory}")
    options = f"{OUR_MOUNTS} {AS_USER} --tmpfs /tmp:size=64M"
    run_container(machine, runner, options, folder=runner.directory)
    until_found(machine, "a", [128, 136])
    runner.queue("first", SHOW)
    expect_job(runner, "first", [128, 136])

    # A fault that shows only inside the container.
    machine.run("docker exec a-box sh -c 'cat /dev/zero >/tmp/filler'", check=False)
    machine.until_state("a", "withdrawn")
    runner.queue("waits", SHOW)
    assert machine.until_finding("disk.space", "fail", "/tmp")
    machine.run("docker exec a-box rm /tmp/filler")
    expect_job(runner, "waits", [128, 136])
    assert len(runner.events("session")) == 2

    machine.run(f"runner-health hold a; runner-health unenroll {runner.directory}")
    runner.until_event("session", count=3)
    assert (runner.directory / ".env").read_text() == ""


def test_compose_example_keeps_a_new_container_of_a_sick_runner_at_its_gate(rig, node, machine):
    runner = make_runner(rig, "mi300-a")
    example = (SOURCE / "examples/compose.yml").read_text()
    (rig.folder / "compose.yml").write_text(example.replace("/usr/libexec", "/usr/local/libexec"))
    (rig.folder / "here.yml").write_text(yaml.safe_dump({"services": {"mi300-a": {
        "image": "runner", "network_mode": "host", "working_dir": "/home/runner",
        "user": str(CI_UID), "environment": {**RUNTIME, "HOME": "/home/runner"},
        "volumes": [f"{CACHE}:{CACHE}:ro", f"{runner.directory}:/home/runner"]}}}))
    up = (f"cd {rig.folder}; RENDER_GID={RENDER_GID} docker-compose -f compose.yml -f here.yml "
          "up -d --force-recreate -t 0")
    machine.run(up)
    until_found(machine, "mi300-a", [128, 136])
    result = json.loads(machine.run("runner-health enroll --json mi300-a").stdout)
    assert result["changed"] and not result["restart_due"]
    runner.queue("first", SHOW)
    expect_job(runner, "first", [128, 136])

    node.gpus[0].set_device(open_error=5)
    machine.until_state("mi300-a", "withdrawn")
    runner.queue("waits", SHOW)
    machine.run(up)
    wait_until(lambda: "waiting: gpu.open" in machine.run("docker logs mi300-a").stderr)
    assert len(runner.events("session")) == 1
    node.gpus[0].set_device()
    expect_job(runner, "waits", [128, 136])
    assert inspect(machine, "mi300-a")["RestartCount"] == 0


def test_container_that_outlives_its_runner_is_restarted_and_keeps_to_its_own_jobs(rig, machine):
    neighbour, runner = machine.enroll_and_start(machine.add_runner("b")), make_runner(rig, "a")
    neighbour.run("private")
    run_container(machine, runner, f"{OUR_MOUNTS} {AS_USER}",
                  command="bash -c './run.sh & exec sleep 7004'")
    machine.run("runner-health enroll a-box; runner-health restart a")
    runner.queue("first", SHOW)
    expect_job(runner, "first", [128, 136])

    def seen_inside():
        script = "setpriv --reuid ci runner-health history --type job --json"
        return json.loads(run_as_job(machine, "a-box", script).stdout)["records"]
    records = wait_until(lambda: (found := seen_inside())[1:] and found)
    assert {record["runner"]: bool(record.get("repository")) for record in records} == {
        "a": True, "b": False}

    machine.run("runner-health hold a; runner-health retire")
    assert (runner.directory / ".env").read_text() == ""


def test_ephemeral_runner_is_held_back_after_one_job_though_more_are_queued(rig, node, machine):
    runner = make_runner(rig, "a", ephemeral=True)
    registration = " ".join(path.name for path in runner.directory.glob(".[rc]*"))
    machine.run(f"cd {runner.directory}; mkdir kept; cp {registration} kept")
    run_container(machine, runner, f"--restart always --init {OUR_MOUNTS}",
                  folder=runner.directory, command="bash -c 'cp kept/.[rc]* .; ./run.sh'")
    machine.run("runner-health enroll --all")
    for name in "first", "second":
        runner.queue(name, SHOW)
        expect_job(runner, name, [128, 136])

    end = runner.begin_long_job("long")
    runner.queue("waits", SHOW)
    node.gpus[0].set_device(open_error=5)
    end()
    assert runner.result("long")["result"] == "succeeded"
    machine.until_state("a", "withdrawn")
    assert runner.events("acquirejob", "waits") == []
    node.gpus[0].set_device()
    expect_job(runner, "waits", [128, 136])
