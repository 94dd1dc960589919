"""Repairs on the real driver, with its own recovery off, and with two real runners.

Each test prints the times that docs/figures.md gives, on the guest's clock."""

import pytest

from driver.node import Runner

pytestmark = pytest.mark.guest
LATCH_AFTER_SECONDS = 300


@pytest.fixture(scope="module")
def enrolled(booted):
    # The parameter is read-only once the driver is loaded.
    booted.write("/etc/modprobe.d/recovery.conf", "options amdgpu gpu_recovery=0\n")
    booted.run("systemctl stop runner-health.socket runner-health.service && modprobe -r amdgpu && "
               "modprobe amdgpu && systemctl start runner-health")
    assert booted.read("/sys/module/amdgpu/parameters/gpu_recovery").strip() == b"0"
    runners = [Runner(booted, name) for name in "ab"]
    for runner in runners:
        booted.run(f"runner-health enroll {runner.directory}")
    booted.run(f"systemctl -q enable --now {' '.join(runner.unit for runner in runners)}")
    return runners


@pytest.fixture
def runners(guest, enrolled):
    until_working(guest)
    return enrolled


def until_working(guest):
    guest.until(lambda report: report["verdict"] == "healthy"
                and [runner["state"] for runner in report["runners"]] == ["idle", "idle"]
                and (report["recovery"] or {"state": "idle"})["state"] == "idle")


def hang(guest, runner, name):
    guest.fault(0, "stuck")
    runner.queue(name, f"echo $$ >/tmp/{name}; exec use-gpu")
    guest.wait_for(lambda: guest.has_stuck_queue(0))
    # The driver notices at its next preemption, which is when the process ends if not before.
    guest.run(f"kill $(cat /tmp/{name})", check=False)
    assert runner.result(name)["result"] == "failed"


def begin_repair(guest, options=""):
    guest.run(f"(runner-health repair {options}; echo status $?) >/run/repair.out 2>&1 &")


def count_resets(guest):
    return guest.count_in_kernel_log("GPU reset begin")


def last_events(guest):
    records = guest.ask("history --type recovery")["records"]
    return [(record["step"], record["event"]) for record in records[-2:]]


def test_repair_resets_once_after_the_neighbours_job(guest, runners):
    a, b = runners
    b.queue("neighbour", "touch /tmp/began; until test -e /tmp/go; do sleep 1; done")
    guest.await_success("test -e /tmp/began")
    hang(guest, a, "hangs")
    guest.until_finding("gpu.kernel", "fail")

    begin_repair(guest)
    guest.await_success("grep -q 'a job is running on b' /run/repair.out")
    assert count_resets(guest) == 0
    guest.run("touch /tmp/go")
    assert b.result("neighbour")["result"] == "succeeded"
    ended = guest.uptime()
    guest.await_success("grep -q ^status /run/repair.out")
    assert "status 0" in (output := guest.run("cat /run/repair.out")), output
    until_working(guest)
    print(f"{output}figure: hang, attended: {guest.uptime() - ended:.0f} s")
    assert count_resets(guest) == 1


def test_daemon_resets_by_itself(guest, runners):
    guest.configure("[recovery]\nsteps = reset, reboot\nattempts = 2")
    before = count_resets(guest)
    hang(guest, runners[0], "hangs-again")
    ended = guest.uptime()
    guest.wait_for(lambda: count_resets(guest) > before)
    until_working(guest)
    print(f"figure: hang, unattended: {guest.uptime() - ended:.0f} s")
    assert guest.uptime() - ended < LATCH_AFTER_SECONDS + 120
    assert count_resets(guest) == before + 1
    assert last_events(guest) == [("reset", "begins"), ("reset", "succeeded")]
    assert "computed on" in guest.run("use-gpu")


def test_uncorrectable_error_gets_a_real_reboot(guest, runners):
    guest.configure("")
    boot = guest.read("/proc/sys/kernel/random/boot_id")
    guest.fault(0, "uncorrectable")
    guest.until_finding("gpu.ras", "fail")
    assert "repair --reboot" in guest.run("runner-health repair", check=False)

    begin_repair(guest, "--reboot")
    guest.await_boot()
    assert guest.read("/proc/sys/kernel/random/boot_id") != boot
    guest.wait_for(guest.answers)
    until_working(guest)
    print(f"figure: uncorrectable error, from the start of the boot: {guest.uptime():.0f} s")
    assert last_events(guest) == [("reboot", "begins"), ("reboot", "succeeded")]
