"""The unit's hardening under real systemd, and a staged installation."""

import re
import subprocess

import pytest

from sim.node import GIB
from sim.runner import Runner
from support.machine import CI_UID, Machine
from support.rig import BUILD, SOURCE
from support.waiting import wait_until

pytestmark = [pytest.mark.root, pytest.mark.machine]


def test_confined_daemon_sees_all_that_an_unconfined_check_does(rig, node):
    machine, runner = Machine(rig), Runner(rig.folder / "a", "a", uid=CI_UID)
    machine.configure("[disk]\nfail_below = 50%\n[local]\nenabled = no\n"
                      "[site shell]\nuser = ci\ncommand = getent hosts localhost")
    machine.boot().start_docker()
    work = runner.directory / "_work"
    machine.run(f"systemd-run --unit a -p TemporaryFileSystem={work}:size=4M,"
                f"mode=777 --uid ci {runner.directory}/bin/Runner.Listener -c "
                f"'head -c 3M /dev/zero >{work}/full; sleep 600; :'; "
                "systemd-run --unit holder --uid nobody -E GITHUB_RUN_ID=77 sleep 600")
    holder = machine.run("systemctl show -P MainPID holder").stdout
    node.gpus[0].hold(int(holder), 50 * GIB)
    node.gpus[1].set_ras(ue=1)
    node.gpus[2].set_device(open_error=5)
    machine.until(lambda report: report.findings("disk.space", "fail"))

    def seen(report):
        return {(f["check"], f["subject"], f["status"]) for f in report["findings"]}
    unconfined = machine.check()
    assert {finding["check"] for finding in unconfined.findings(status="fail")} >= {
        "gpu.memory", "gpu.ras", "gpu.open", "disk.space"}
    wait_until(lambda: seen(machine.status()) == seen(unconfined), 40,
               lambda: seen(machine.status()) ^ seen(unconfined), pace=0.1)
    assert "left by run 77" in machine.status().finding("gpu.memory", "fail")["message"]

    score = re.search(r"exposure level for \S+ ([\d.]+ \w+)",
                      machine.run("systemd-analyze security runner-health").stdout)[1]
    assert f"`{score}`" in (SOURCE / "docs/safety.md").read_text()
    assert machine.run("systemd-analyze verify --man=no runner-health.service").stderr == ""


def test_staged_uninstall_removes_every_file_that_install_made(tmp_path):
    def make(target):
        subprocess.run(["make", "-s", "-C", SOURCE, "-o", "all", target, f"BUILD={BUILD}",
                        f"DESTDIR={tmp_path}", "PREFIX=/opt/x"], check=True)
        return [path for path in tmp_path.rglob("*") if path.is_file()]

    assert tmp_path / "opt/x/share/man/man8/runner-healthd.8" in make("install")
    for page in (tmp_path / "opt/x/share/doc").rglob("*.md"):
        links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
        assert [link for link in links if not (page.parent / link).exists()] == []
    unit = tmp_path / "usr/local/lib/systemd/system/runner-health.service"
    assert "ExecStart=/opt/x/sbin/runner-healthd" in unit.read_text()
    assert make("uninstall") == []
