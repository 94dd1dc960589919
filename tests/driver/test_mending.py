"""What the daemon undoes unasked, on the real driver and with the kernel's own OOM killer."""

import pytest

from driver.node import ADDRESSES, Runner

pytestmark = pytest.mark.guest
PCI = f"/sys/bus/pci/devices/{ADDRESSES[0]}"
LEVEL, CAP = f"{PCI}/power_dpm_force_performance_level", f"{PCI}/hwmon/*/power1_cap"


@pytest.fixture(scope="module")
def runner(booted):
    runner = Runner(booted, "a")
    booted.run(f"runner-health enroll {runner.directory}")
    booted.run(f"systemctl -q enable --now {runner.unit}")
    booted.until(lambda report: report.runner("a")["state"] == "idle")
    return runner


def test_shipped_unit_may_set_back_a_lock_and_a_raised_cap(guest, runner):
    guest.run(f"echo 600000000 | tee {CAP}")
    runner.queue("locks", "touch /tmp/began; until [ -e /tmp/tuned ]; do sleep 0.2; done")
    guest.await_success("test -e /tmp/began")
    guest.await_success("grep -q '\"in use\"' /var/lib/runner-health/state.json")
    guest.run(f"echo perf_determinism >{LEVEL} && echo 700000000 | tee {CAP}")
    assert guest.run(f"cat {LEVEL} {CAP}").split() == ["perf_determinism", "700000000"]
    guest.run("touch /tmp/tuned")

    assert runner.result("locks")["result"] == "succeeded"
    guest.wait_for(lambda: guest.run(f"cat {LEVEL} {CAP}").split() == ["auto", "600000000"])


def test_unit_that_systemd_stops_for_memory_comes_back(guest, runner):
    """A unit has this policy unless the gate's drop-in changes it."""
    guest.run(f"sed -i /OOMPolicy/d /etc/systemd/system/{runner.unit}.d/runner-health.conf; "
              "systemctl daemon-reload")
    guest.run("runner-health restart a")
    runner.until_event("session", count=2)
    report = guest.until(lambda report: report.runner("a")["state"] == "idle")
    guest.write(f"/proc/{report.runner('a')['listener_pid']}/oom_score_adj", "1000")
    guest.write("/proc/sysrq-trigger", "f")  # The kernel acts as if it had run out.

    runner.until_event("session", count=3)
    assert "Failed with result 'oom-kill'" in guest.run(f"journalctl -u {runner.unit}")
    assert runner.unit_state() == "active"
