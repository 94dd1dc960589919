"""Cleaning up after the real runner's jobs, under real systemd, with a real Docker engine."""

import pytest

from sim.node import GIB
from support.machine import CI_UID, Machine
from support.waiting import wait_until

pytestmark = [pytest.mark.root, pytest.mark.machine, pytest.mark.runner]

# The simulated devices cannot be given to a container, so only GPU_FLAG's labels are.
RUN = "docker run --network none $(printf '%s\\n' $GPU_FLAG | grep ^--label)"


@pytest.fixture
def machine(rig, node):
    machine = Machine(rig)

    machine.boot().start_docker()
    return machine


def start(machine, name, devices):
    return machine.enroll_and_start(machine.add_runner(name, ROCR_VISIBLE_DEVICES=devices))


def listed(machine, what):
    return sorted(machine.run(f"docker {what}").stdout.split())


def find_pid(machine, pattern):
    return int(wait_until(lambda: machine.run(f"pgrep -xf '{pattern}'", False).stdout, 90))


def test_cancelled_jobs_container_holds_vram_while_a_neighbours_job_runs_on(rig, node, machine):
    ours, theirs = start(machine, "a", "0,1"), start(machine, "b", "2,3")
    machine.run("docker run -d --name stranger --network none box sleep 1000")
    end = theirs.directory / "end"
    theirs.queue("neighbour", f"{RUN} -d --name tenant box sleep 2000",
                 f"until [ -e {end} ]; do sleep 0.1; done", "docker top tenant | grep sleep")
    tenant = find_pid(machine, "sleep 2000")
    node.gpus[2].hold(tenant, 120 * GIB)

    # Its init is a plain sleep, which would never pass a signal on to the server.
    ours.queue("cancelled", f"{RUN} -d --name any_name -v cache:/cache box sleep 3000",
               "docker exec any_name sleep 4000")
    server = find_pid(machine, "sleep 4000")
    rig.occupy(node.gpus[0], server, 168 * GIB, machine.is_alive, steps=3)
    ours.control("cancel", {"name": "cancelled"})
    assert ours.result("cancelled")["result"] == "canceled"

    log = ours.job_log("cancelled")
    assert f"process {server} (sleep) with 168 GiB of VRAM: ended on SIGTERM" in log
    assert "container any_name" in log and "(it has the job's label)" in log
    assert listed(machine, "ps -a --format {{.Names}}") == ["stranger", "tenant"]
    assert listed(machine, "volume ls -q") == ["cache"]
    assert ours.run("next")["annotations"] == []

    assert machine.is_alive(tenant)
    end.touch()
    assert theirs.result("neighbour")["result"] == "succeeded"
    assert len(ours.events("session")) == len(theirs.events("session")) == 1


def test_job_leaves_one_of_everything_and_stays_green(rig, node, machine):
    runner = start(machine, "a", "0")
    machine.run("systemd-run --uid ci --unit of-the-same-user sleep 5000")
    result = runner.run(
        "untidy", "env -i setsid sleep 6000 >/dev/null 2>&1 &",
        "RUNNER_TRACKING_ID= setsid sleep 7000 >/dev/null 2>&1 &",
        'exec bash "$ACTIONS_RUNNER_HOOK_JOB_COMPLETED"', "pgrep -xf 'sleep 7000'",
        "docker network create --internal mine",
        "docker create --name mounted --network mine -v $PWD:/w box true",
        f"{RUN} -d --rm --name polite box sh -c 'trap \"exit 0\" TERM; sleep 8000 & wait'",
        "docker run --rm --network none -v $PWD:/w box sh -c "
        "'mkdir -p /w/.cache/x; touch /w/.cache/x/y; chown 1001 /w/.cache/x'")
    assert (result["result"], result["annotations"]) == ("succeeded", [])

    log = runner.job_log("untidy")
    assert log.count("(it began in the runner's unit during the job)") == 1
    assert "stopped and removed" in log and "network mine: removed" in log
    assert machine.run("pgrep -a ^sleep$").stdout.split()[2::3] == ["5000", "7000"]
    assert listed(machine, "ps -aq") == [] and "mine" not in listed(machine, "network ls")
    assert {path.lstat().st_uid for path in (runner.directory / "_work").rglob("*")} == {CI_UID}
    assert machine.unit_state(runner.unit) == "active"

    # The stock unit's stop ends the worker without its completed hook.
    runner.queue("cut", f"{RUN} -d --name orphan box sleep 9000", "sleep 9001")
    find_pid(machine, "sleep 9001")
    machine.run(f"systemctl kill -s KILL --kill-who=all {runner.unit}")
    wait_until(lambda: "never came" in machine.run("runner-health history").stdout, 60)
    assert listed(machine, "ps -aq") == []
