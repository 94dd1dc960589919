"""What the daemon undoes unasked, with the real runner under systemd and the default interval.

With -rP, pytest shows the times in docs/figures.md."""

import json
import os
import re
import time
import urllib.request

import pytest

from sim.node import put
from support.machine import Machine
from support.waiting import wait_until

pytestmark = [pytest.mark.root, pytest.mark.machine, pytest.mark.runner]


@pytest.fixture
def machine(rig, node):
    rig.config.write_text("")
    machine = Machine(rig)
    yield machine
    if machine.nspawn:
        print(machine.run("journalctl -o short-precise -n 40 -u runner-health", check=False).stdout)


@pytest.fixture
def runner(machine):
    runner = machine.add_runner(ROCR_VISIBLE_DEVICES="0")
    return machine.boot().enroll_and_start(runner)


def show(machine, runner, name):
    return machine.run(f"systemctl show --value -p {name} {runner.unit}").stdout.strip()


def time_return(runner, fault, cause):
    """Measures from the fault until a new listener has its session."""
    sessions, began = len(runner.events("session")), time.monotonic()
    cause()
    runner.until_event("session", count=sessions + 1)
    print(f"figure: {fault}: {time.monotonic() - began:.2f} s")


def kill_unit(machine, runner, signal, whom="all"):
    machine.run(f"systemctl kill --kill-who={whom} -s {signal} {runner.unit}", check=False)


def start(machine, runner):
    sessions = len(runner.events("session"))
    machine.run(f"systemctl start {runner.unit}")
    runner.until_event("session", count=sessions + 1)
    machine.run("systemctl reload runner-health")
    machine.until_state("a", "idle")


def expect_down(machine, runner, words):
    """A start would be planned in the pass that makes the finding. Two restarts of the daemon give
    such a start the time to show."""
    def is_reported(report):
        return words in str(report.findings("runner.service", "warn"))

    machine.until(is_reported)
    started = show(machine, runner, "ExecMainStartTimestampMonotonic")
    for _ in range(2):
        assert machine.until(is_reported).runner("a")["listener_pid"] is None
        machine.run("systemctl reset-failed runner-health; systemctl restart runner-health")
    assert machine.unit_state(runner.unit) in ("inactive", "failed")
    assert show(machine, runner, "ExecMainStartTimestampMonotonic") == started


def test_clock_lock_is_undone_and_a_hung_listener_comes_back(node, machine, runner):
    gpu = node.gpus[0]
    level, cap = gpu.pci / "power_dpm_force_performance_level", gpu.hwmon / "power1_cap"
    # The job plays `sudo amd-smi set`, which the daemon cannot tell from any other writer.
    for path in level, cap:
        path.chmod(0o666)
    runner.run("locks", f"echo perf_determinism >{level}; echo 800000000 >{cap}")
    assert (level.read_text(), cap.read_text()) == ("auto", "750000000")
    assert "set back" in runner.job_log("locks")

    end = runner.begin_long_job("timed")
    put(level, "manual")
    began = time.monotonic()
    end()
    wait_until(lambda: level.read_text() == "auto", pace=0.005)
    print(f"figure: clock lock, from the last step's end: {time.monotonic() - began:.2f} s")
    assert runner.result("timed")["result"] == "succeeded"
    runner.until_polling("Online")

    # The service never answers the first renewal, so no worker starts. An older date on the log
    # stands in for ten minutes of silence, and the reload for the next look at it.
    runner.queue("hangs", delay={"renewjob": 600})
    runner.until_event("renewjob", "hangs")
    runner.until_polling("Busy")
    log = max((runner.directory / "_diag").glob("Runner_*.log"))
    job = re.findall(r"for plan \S+ job (\S+) received", log.read_text())[-1]
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://127.0.0.1:{runner.port}/completejob",
        json.dumps({"jobId": job, "conclusion": "abandoned"}).encode()).close()
    os.utime(log, (time.time() - 601,) * 2)
    time_return(runner, "hung listener, from when it is noticed",
                lambda: machine.run("systemctl reload runner-health"))
    assert runner.run("after")["result"] == "succeeded"


def test_crashed_unit_comes_back(machine, runner):
    time_return(runner, "whole unit killed", lambda: kill_unit(machine, runner, "KILL"))
    pid = machine.until_state("a", "idle").runner("a")["listener_pid"]
    time_return(runner, "RunnerService.js and the listener killed", lambda: machine.run(
        f"kill -KILL $(ps -o ppid= -p {pid}) {pid}"))
    assert "status=137" in machine.run(f"journalctl --sync; journalctl -u {runner.unit}").stdout

    # RunnerService.js starts the next listener itself, even without runsvc.sh.
    pid = machine.until_state("a", "idle").runner("a")["listener_pid"]
    kill_unit(machine, runner, "KILL", "main")
    time_return(runner, "listener killed", lambda: machine.run(f"kill -KILL {pid}"))
    assert runner.run("after")["result"] == "succeeded"
    assert machine.unit_state(runner.unit) == "failed" and len(runner.events("session")) == 4


def test_what_was_ended_on_purpose_stays_down_even_just_after_our_start(machine, runner):
    time_return(runner, "whole unit killed", lambda: kill_unit(machine, runner, "KILL"))
    for whom in "main", "all":
        machine.until_state("a", "idle")
        kill_unit(machine, runner, "TERM", whom)
        expect_down(machine, runner, "nobody asked systemd to stop it")
        start(machine, runner)
    machine.run(f"systemctl stop {runner.unit}")
    expect_down(machine, runner, "no listener is running")


def test_crashed_unit_is_not_started_where_we_may_not(node, machine, runner):
    machine.run(f"systemctl disable {runner.unit}")
    kill_unit(machine, runner, "KILL")
    expect_down(machine, runner, "has crashed")

    machine.configure("[daemon]\nmode = observe")
    machine.run(f"systemctl enable {runner.unit}")
    expect_down(machine, runner, "has crashed")

    node.gpus[0].render_node().chmod(0o600)
    machine.configure("[daemon]\ninterval = 200ms")
    machine.until_verdict("unhealthy")
    machine.configure("[daemon]\nmode = warn")
    expect_down(machine, runner, "has crashed")

    machine.run("runner-health hold a")
    node.gpus[0].render_node().chmod(0o660)
    machine.run("runner-health clear")
    machine.until(lambda report: not report.findings(status="fail"))
    assert machine.unit_state(runner.unit) == "failed"
    machine.run("runner-health release a")
    assert runner.run("after")["result"] == "succeeded"


def test_starts_that_do_not_hold_are_spaced_and_a_shells_report_of_sigterm_is_no_crash(
        machine, runner):
    starts = runner.directory / "starts"
    script = f"date +%%s.%%N >>{starts}; [ $$(wc -l <{starts}) -lt 3 ] || exit 143; exit 1"
    machine.write(f"/etc/systemd/system/{runner.unit}.d/test.conf",
                  f"[Service]\nExecStart=\nExecStart=/bin/sh -c '{script}'\n")
    machine.run("systemctl daemon-reload")
    kill_unit(machine, runner, "KILL")
    expect_down(machine, runner, "nobody asked systemd to stop it")
    first, second, third = map(float, starts.read_text().split())
    assert second - first > 1.5 and third - second > 3.5
