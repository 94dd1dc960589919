"""The built-in test under the confined daemon, beside the real runner."""

import shutil

import pytest

from support import rocr
from support.machine import Machine
from support.waiting import wait_until

pytestmark = [pytest.mark.root, pytest.mark.machine, pytest.mark.runner, pytest.mark.rocr]


def test_gpu_that_hangs_on_work_takes_its_runner_out_and_a_job_in_mid_test_passes(rig):
    rig.simulate(count=1)
    driver, machine = rocr.install(rig), Machine(rig)
    shutil.copy(rig.bin / rocr.HELPER, machine.root / "usr/local/libexec/runner-health")
    machine.configure("[compute]\ntimeout = 2min")
    runner = machine.add_runner()
    machine.boot().enroll_and_start(runner)
    machine.run("runner-health test")

    # The test that follows the first job is still at work when the second arrives.
    driver.may_dispatch.clear()
    assert runner.run("first")["result"] == "succeeded"
    session = wait_until(lambda: [each for each in driver.live() if each.seeds])[0]
    end = runner.begin_long_job("second")
    assert session.is_over and not driver.live()

    driver.faults[0] = "hang"
    driver.may_dispatch.set()
    machine.configure("[compute]\ntimeout = 3s")
    end()
    result = runner.result("second")
    assert (result["result"], result["annotations"]) == ("succeeded", [])
    report = machine.until_state("a", "withdrawn")
    assert "it hung while computing" in report.finding(status="fail")["message"]

    runner.queue("third")
    count = len(driver.sessions)
    wait_until(lambda: len(driver.sessions) > count and not driver.live())
    assert not runner.events("completejob", "third")
    assert machine.unit_state(runner.unit) == "inactive"

    driver.faults.clear()
    machine.configure("[compute]\ntimeout = 2min")
    assert runner.result("third")["result"] == "succeeded"
    assert any(each.copies for each in driver.sessions), "the deep test came first"
