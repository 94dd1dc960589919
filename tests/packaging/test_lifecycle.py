"""The package from installing to purging, under real systemd, with the real runner and Docker."""

import json
import shutil
import subprocess

import pytest

from sim.github import GitHub
from support.machine import Machine
from support.packages import HOOKS, make_packages
from support.rig import SOURCE
from support.waiting import wait_until

pytestmark = [pytest.mark.root, pytest.mark.machine, pytest.mark.runner]
STEP = "docker run --rm --network none $GPU_FLAG box ls /dev/kfd /dev/dri"


def test_lintian_has_nothing_to_say():
    changes, = (SOURCE / "build/deb").glob("*.changes")
    result = subprocess.run(["lintian", "--pedantic", "--fail-on", "error,warning,pedantic",
                             "--allow-root", changes], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")


def test_package_depends_on_the_libraries_that_are_loaded_on_demand():
    depends = subprocess.check_output(
        ["dpkg-deb", "-f", next(SOURCE.glob("runner-health_*.deb")), "Depends"], text=True)
    assert "libcurl4" in depends


def boot(machine):
    machine.boot().run("mkdir /dev/dri; mknod /dev/kfd c 1 3; "
                       "for n in 128 136; do mknod /dev/dri/renderD$n c 1 3; done")
    machine.start_docker()


def test_no_job_is_harmed_from_installing_to_purging(rig, node):
    make_packages(rig.folder)
    machine, github = Machine(rig, installed=False), GitHub(rig)
    github.add("a", "mi300")
    rig.write_secret("token", github.token)
    machine.configure(f"[job]\nwait = 20s\n[github]\nlabels = mi300\n"
                      f"url = {github.url}/example\ntoken_file = {rig.folder}/token")
    (rig.folder / "theirs.sh").write_text("echo their hook\n")
    sick, busy = (machine.add_runner(name, ROCR_VISIBLE_DEVICES=number,
                                     ACTIONS_RUNNER_HOOK_JOB_STARTED=rig.folder / "theirs.sh")
                  for number, name in enumerate("ab"))
    github.add("b", "mi300")
    env_before = (sick.directory / ".env").read_text()
    boot(machine)
    machine.run(f"systemctl -q enable --now {sick.unit} {busy.unit}")

    def run(runner, name, step=STEP):
        result = runner.run(name, step)
        assert (result["result"], result["annotations"]) == ("succeeded", [])
        return runner.job_log(name)

    end = busy.begin_long_job("during the install")
    machine.run(f"apt-get install -y {rig.folder}/first.deb")
    report = machine.until(lambda report: len(report["runners"]) == 2)
    assert not any(runner["enrolled"] for runner in report["runners"])
    for runner in sick, busy:
        machine.run(f"runner-health enroll {runner.directory}")
    end()
    machine.run("runner-health restart")
    log = run(sick, "first")
    assert "renderD128" in log.split("/dev/dri:")[1] and "renderD136" not in log

    node.gpus[0].set_device(open_error=5)
    machine.until_state("a", "withdrawn")
    sick.queue("waits", STEP)
    node.gpus[0].set_device()
    assert sick.result("waits")["result"] == "succeeded"

    machine.run("runner-health hold a --reason firmware")
    machine.halt()
    boot(machine)
    sick.queue("held", "true")
    machine.until(lambda report: report.runner("b")["state"] == "idle", 60)
    run(busy, "after the reboot")
    assert machine.unit_state(sick.unit) == "inactive" and github.labels("a") == []

    sessions, end = len(busy.events("session")), busy.begin_long_job("during the upgrade")
    pids = "systemctl show -P MainPID runner-health; stat -c %i /run/runner-health/api.sock"
    daemon, socket = machine.run(pids).stdout.split()
    machine.run(f"apt-get install -y {rig.folder}/later.deb")
    assert [new == old for new, old in zip(machine.run(pids).stdout.split(), (daemon, socket))] == [
        False, True]
    end()
    assert busy.result("during the upgrade")["annotations"] == []
    assert "clean: job" in busy.job_log("during the upgrade")
    assert sick.events("acquirejob", "held") == []

    end = busy.begin_long_job("during the purge")
    watcher = rig.spawn(*machine.command(
        f"until [ -e {rig.folder}/purged ]; do [ -e {HOOKS}/job-started.sh ] || exit 1; done"))
    machine.run("apt-get purge -y runner-health")
    (rig.folder / "purged").touch()
    assert watcher.wait() == 0
    end()
    assert busy.result("during the purge")["annotations"] == []
    assert "their hook" in run(busy, "with the stubs", "true")
    assert sick.result("held")["result"] == "succeeded" and github.labels("a") == ["mi300"]
    assert len(busy.events("session")) == sessions
    assert (sick.directory / ".env").read_text() == env_before
    left = machine.run("find /etc /usr /var/lib /run -xdev -path '*runner-health*' -type f; "
                       "dpkg-divert --list '*runner-health*'").stdout.split()
    assert sorted(left) == ["/etc/systemd/system/runner-health.service.d/simulator.conf",
                            *(f"{HOOKS}/{name}" for name in
                              ("REMOVED", "job-completed.sh", "job-started.sh"))]
    for runner in sick, busy:
        assert {job["result"] for job in runner.events("completejob")} == {"succeeded"}

    machine.run(f"apt-get install -y {rig.folder}/later.deb; [ ! -e {HOOKS}/REMOVED ]")
    wait_until(machine.answers)


@pytest.mark.parametrize("way", ["package", "make"])
def test_removal_waits_for_a_good_config_and_needs_no_running_daemon(rig, node, way):
    machine = Machine(rig, installed=way == "make")
    runner, remove = machine.add_runner(), "dpkg -r runner-health"
    if way == "make":
        makefiles = [path.relative_to(SOURCE) for pattern in ("*/*.mk", "tests/*/*.mk")
                     for path in SOURCE.glob(pattern)]
        for part in "packaging", "common", "Makefile", *makefiles:
            subprocess.run(["cp", "-r", "--parents", part, rig.folder], cwd=SOURCE, check=True)
        remove = f"{shutil.copy(shutil.which('make'), rig.folder)} -C {rig.folder} uninstall"
    machine.boot()
    if way == "package":
        make_packages(rig.folder)
        machine.run(f"dpkg -i {rig.folder}/first.deb")
    machine.enroll_and_start(runner)
    machine.run("runner-health hold a; "
                "systemctl disable --now runner-health.socket runner-health.service")

    machine.write("/etc/runner-health/conf.d/typo.conf", "[daemon]\nmode = obsrve\n")
    refusal = machine.run(remove, check=False)
    assert refusal.returncode != 0 and "obsrve" in refusal.stderr
    machine.run(f"rm /etc/runner-health/conf.d/typo.conf; {remove}")
    assert runner.run("after", "true")["result"] == "succeeded"
    assert "runner-health" not in (runner.directory / ".env").read_text()
    assert machine.run("command -v runner-health", check=False).stdout == ""
    state = json.loads((machine.root / "var/lib/runner-health/state.json").read_text())
    assert state["policy"]["holds"] == []


def test_upgrade_prints_an_error_only_for_a_wrong_config(rig, node):
    """An older daemon refuses settings that it does not know, and a stopped one leaves its socket
    behind. Neither is a fault of the config."""
    make_packages(rig.folder)
    machine = Machine(rig, installed=False).boot()
    machine.run(f"dpkg -i {rig.folder}/first.deb")
    machine.run("systemctl stop runner-health.socket runner-health.service; "
                "[ -S /run/runner-health/api.sock ]")
    assert machine.run(f"dpkg -i {rig.folder}/later.deb").stderr == ""
    machine.write("/etc/runner-health/conf.d/typo.conf", "[daemon]\nmode = obsrve\n")
    assert "obsrve" in machine.run(f"dpkg -i {rig.folder}/later.deb").stderr
