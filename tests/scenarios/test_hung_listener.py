"""A listener that has hung is restarted, but only if it has no job and will come back."""

import os
import time

import pytest

from support.waiting import wait_until


def hang(runner):
    path, when = runner.directory / "_diag/Runner_1.log", time.time() - 700
    path.parent.mkdir(exist_ok=True)
    path.with_suffix(".new").write_text(
        f"[{time.strftime('%F %TZ', time.gmtime(when))} INFO BrokerMessageListener] "
        "Acknowledging runner request 'd6a4'.\n")
    os.utime(path.with_suffix(".new"), (when, when))
    path.with_suffix(".new").replace(path)


def expect_left_alone(rig, runner):
    rig.until(lambda report: "has hung" in str(report.findings("runner.service", "warn")))
    assert not rig.status().runner("a")["restart_pending"] and runner.state() == "S"


def test_hung_listener_is_restarted_once_its_job_is_over_and_not_for_ever(rig):
    rig.simulate(count=1)
    runner = rig.add_runner()
    rig.start_daemon()
    rig.cli("wait", "a", expect=0)
    runner.start()
    job = runner.begin_job().admit()
    hang(runner)
    rig.restart_daemon()
    assert not rig.status().runner("a")["restart_pending"] and runner.state() == "S"
    job.finish()
    for _ in range(10):
        rig.reload()
        wait_until(lambda: runner.listener.poll() is not None)
        runner.stop()
        runner.start()
        rig.cli("wait", "a", expect=0)
    rig.restart_daemon()
    expect_left_alone(rig, runner)


@pytest.mark.parametrize("config, has_loop", [
    ("[daemon]\nmode = observe", True), ("[local]\nenabled = no", True), ("", False)])
def test_hung_listener_stays_where_we_may_not_or_cannot_restart_it(rig, config, has_loop):
    rig.simulate(count=1)
    rig.configure(config)
    runner = rig.add_runner()
    rig.start_daemon()
    if has_loop:
        rig.cli("wait", "a", expect=0)
    hang(runner.start())
    expect_left_alone(rig, runner)
