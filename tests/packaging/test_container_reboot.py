"""A repair from a daemon that sees no systemd of its own, as in the DaemonSet's pod. The reboot is
that of a machine under systemd-nspawn, which then exits."""

import pytest

from support.machine import Machine
from support.waiting import wait_until

pytestmark = [pytest.mark.root, pytest.mark.machine]
NSPAWN_REBOOTED = 133


def test_repair_asks_the_hosts_systemd_for_the_reboot(rig, node):
    machine = Machine(rig).boot()
    machine.run("systemctl stop runner-health.socket runner-health.service")
    # With --sysroot the daemon never reboots, so the simulated GPUs take the place of /sys.
    machine.run(f"systemd-run unshare -m sh -c 'mount --bind {rig.sysroot}/sys /sys && "
                "mount -t tmpfs none /run/systemd && mount -t tmpfs none /run/dbus && "
                "exec runner-healthd'")
    wait_until(machine.answers)
    node.gpus[0].set_ras(ue=1)
    machine.until_finding("gpu.ras", "fail")
    assert "by `runner-health repair --reboot`" in machine.run("runner-health repair", False).stdout

    # Not below nsenter, which stops for good when the shutdown pauses its child.
    machine.run("systemd-run runner-health repair --reboot")
    assert machine.nspawn.wait(60) == NSPAWN_REBOOTED
