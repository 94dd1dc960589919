"""The product's main job on the real driver: the package with no config, and two real runners."""

import re

import pytest

from driver.node import ADDRESSES, Runner

pytestmark = pytest.mark.guest
COMPUTED = "computed on the first of 1 GPUs"


@pytest.fixture(scope="module")
def enrolled(booted):
    runners = [Runner(booted, name) for name in "ab"]
    for runner in runners:
        booted.run(f"runner-health enroll {runner.directory}")
    booted.run(f"systemctl -q enable --now {' '.join(runner.unit for runner in runners)}")
    return runners


@pytest.fixture
def runners(guest, enrolled):
    until_states(guest, "idle", "idle")
    return enrolled


def until_states(guest, *states):
    return guest.until(lambda report: {r["name"]: r["state"] for r in report["runners"]} ==
                       dict(zip("ab", states)))


def expect_success(runner, name):
    result = runner.result(name)
    assert (result["result"], result["annotations"]) == ("succeeded", []), runner.job_log(name)
    assert COMPUTED in runner.job_log(name)


def test_job_passes_and_the_child_that_keeps_its_vram_is_ended_after_it(guest, runners):
    runners[0].queue("first", "use-gpu --mib 3000 --then fork >out; cat out")
    expect_success(runners[0], "first")
    child = re.search(r"child (\d+)", runners[0].job_log("first"))[1]
    guest.await_success(f"test ! -e /proc/{child}")
    report = until_states(guest, "idle", "idle")
    assert not report.findings(status="fail") and len(runners[0].events("session")) == 1
    assert not any("cannot be run" in finding["message"] for finding in report.troubles())


def test_step_that_is_killed_for_memory_does_not_end_its_runner(guest, runners):
    runner, listener = runners[1], guest.status().runner("b")["listener_pid"]
    runner.queue("greedy", "echo 1000 >/proc/$$/oom_score_adj; touch /tmp/greedy; exec sleep 9999",
                 {"run": "use-gpu", "if": "always()"})
    guest.await_success("test -e /tmp/greedy")
    guest.write("/proc/sysrq-trigger", "f")  # The kernel acts as if it had run out.

    assert runner.result("greedy")["result"] == "failed" and COMPUTED in runner.job_log("greedy")
    assert "oom_kill 1" in guest.run(f"cat /sys/fs/cgroup/system.slice/{runner.unit}/memory.events")
    assert runner.unit_state() == "active"
    assert until_states(guest, "idle", "idle").runner("b")["listener_pid"] == listener


def test_uncorrectable_error_withdraws_only_its_runner(guest, runners):
    a, b = runners
    guest.fault(0, "uncorrectable")
    report = until_states(guest, "withdrawn", "idle")
    assert {finding["subject"] for finding in report.findings(status="fail")} == {ADDRESSES[0]}
    assert "1 uncorrectable error in umc" in guest.until_finding("gpu.ras", "fail")["message"]

    a.queue("waits", "use-gpu")
    guest.wait_for(lambda: a.unit_state() == "inactive")
    assert not a.events("acquirejob", "waits") and not b.events("session-deleted")
    guest.run("runner-health clear")
    expect_success(a, "waits")


def test_jobs_hang_resets_the_hive_and_both_runners_come_back(guest, runners):
    a = runners[0]
    guest.fault(0, "stuck")
    a.queue("hangs", "echo $$ >/tmp/hangs; exec use-gpu")
    # The driver notices at its next preemption, which is when the process ends if not before.
    guest.wait_for(lambda: guest.has_stuck_queue(0) or guest.count_in_kernel_log("GPU reset begin"))
    guest.run("kill $(cat /tmp/hangs)", check=False)

    assert a.result("hangs")["result"] == "failed" and COMPUTED not in a.job_log("hangs")
    guest.wait_for(lambda: guest.count_in_kernel_log("GPU reset(1) succeeded"))
    assert guest.count_in_kernel_log("Queue preemption failed") > 0
    guest.until(lambda report: any("was reset" in finding["message"]
                                   for finding in report.findings("gpu.kernel", "warn")))
    assert until_states(guest, "idle", "idle").verdicts() == {"a": "healthy", "b": "healthy"}
    for gpu in 0, 1:
        assert COMPUTED in guest.run(f"ROCR_VISIBLE_DEVICES={gpu} use-gpu")


def test_fatal_interrupt_counts_against_the_hive(guest, runners):
    guest.fault(1, "fatal")
    report = until_states(guest, "withdrawn", "withdrawn")
    assert report.verdicts() == {"a": "unhealthy", "b": "unhealthy"}
    assert any(finding["latched"] for finding in report.findings("gpu.kernel", "fail"))


def test_reboot_ends_the_fault_and_not_a_hold(guest, enrolled):
    b = enrolled[1]
    boot = guest.read("/proc/sys/kernel/random/boot_id")
    guest.run("runner-health hold b --reason 'new cable'")
    guest.reboot()
    assert guest.read("/proc/sys/kernel/random/boot_id") != boot

    guest.wait_for(guest.answers)
    report = until_states(guest, "idle", "withdrawn")
    assert report.runner("b")["hold"]["reason"] == "new cable"
    assert not b.events("session") and b.unit_state() == "inactive"
