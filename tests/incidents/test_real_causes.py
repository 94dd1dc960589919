"""What the real runner's jobs are told when real systemd restarts a real Docker engine."""

import pytest

from support.machine import Machine
from support.waiting import wait_until

pytestmark = [pytest.mark.root, pytest.mark.machine, pytest.mark.runner]


def test_restart_behind_systemds_socket_is_told_only_to_the_job_that_met_it(rig, node):
    machine = Machine(rig)
    machine.boot().start_docker()
    runner = machine.enroll_and_start(machine.add_runner())
    flag = runner.directory / "restart"
    runner.queue("hit", f"touch {flag}; while [ -e {flag} ]; do sleep 0.1; done; false")
    wait_until(flag.exists, 90)
    machine.run("systemctl restart docker")
    flag.unlink()
    assert "Docker was restarted" in str(runner.result("hit")["annotations"])
    assert "during the failing step: Docker was restarted" in runner.job_log("hit")

    assert "Docker" not in str(runner.run("later", "false")["annotations"])
