"""The packages that were built here, from installing to removing, on fresh Debian trees."""

import pytest

from support.fresh import fresh_machine
from support.packages import HOOKS, built, make_packages, run
from support.waiting import wait_until

pytestmark = [pytest.mark.root, pytest.mark.runner]
# Debian's rpm knows nothing of the libraries that dpkg has installed.
COMMANDS = {"deb": ("dpkg -i", "dpkg -r runner-health"),
            "rpm": ("rpm --force-debian --nodeps -U", "rpm --force-debian -e runner-health")}
UNITS = "runner-health.socket runner-health.service"


@pytest.mark.parametrize("release, kind", [("bookworm", "deb"), ("trixie", "deb"),
                                           ("bookworm", "rpm")])
def test_package_protects_a_runner_and_harms_no_job(rig, node, release, kind):
    def quietly(command):
        result = machine.run(f"cd {rig.folder}; {command}")
        assert [line for line in result.stderr.splitlines() if "Created symlink" not in line] == []

    def passes(name):
        result = runner.result(name)
        return (result["result"], result["annotations"]) == ("succeeded", [])

    install, remove = COMMANDS[kind]
    make_packages(rig.folder, kind)
    machine = fresh_machine(rig, release)
    runner = machine.add_runner(ROCR_VISIBLE_DEVICES="0,1")
    env_before = (runner.directory / ".env").read_text()
    depends = run("dpkg-deb", "-f", built("deb"), "Depends").strip() + ", rpm" * (kind == "rpm")
    machine.boot().run(f"apt-get update && DEBIAN_FRONTEND=noninteractive apt-get satisfy "
                       f"--no-install-recommends '{depends}'", timeout=600)

    quietly(f"{install} first.{kind}")
    assert machine.run(f"systemctl is-enabled {UNITS}; systemctl is-active {UNITS}; stat -c %a "
                       "/etc/runner-health").stdout.split() == [
        "enabled", "enabled", "active", "active", "700"]
    machine.enroll_and_start(runner)
    node.gpus[0].set_device(open_error=5)
    machine.until_state("a", "withdrawn")
    runner.queue("waits", 'echo "count=$RUNNER_GPU_COUNT"')
    assert machine.unit_state(runner.unit) == "inactive" and runner.events("acquirejob") == []
    node.gpus[0].set_device()
    assert passes("waits") and "count=2" in runner.job_log("waits")

    watcher = rig.spawn(*machine.command(
        f"until [ -e {rig.folder}/removed ]; do [ -x {HOOKS}/job-started.sh ] || exit 1; done"))
    end = runner.begin_long_job("during the upgrade")
    identify = "systemctl show -P MainPID runner-health; stat -c %i /run/runner-health/api.sock"
    daemon, socket = machine.run(identify).stdout.split()
    quietly(f"{install} later.{kind}")
    new_daemon, new_socket = machine.run(identify).stdout.split()
    assert new_daemon not in (daemon, "0") and new_socket == socket

    machine.write("/etc/runner-health/conf.d/typo.conf", "[daemon]\nmode = obsrve\n")
    refusal = machine.run(remove, check=False)
    assert refusal.returncode != 0 and "obsrve" in refusal.stderr
    machine.run("rm /etc/runner-health/conf.d/typo.conf")
    assert machine.status().runner("a")["enrolled"]

    quietly(remove)
    (rig.folder / "removed").touch()
    assert watcher.wait() == 0
    end()
    assert passes("during the upgrade")
    runner.queue("after the removal")
    assert passes("after the removal")
    assert (runner.directory / ".env").read_text() == env_before
    assert machine.unit_state(UNITS).split() == ["inactive", "inactive"]
    left = machine.run("find /usr -xdev -path '*runner-health*' -type f").stdout.split()
    assert sorted(left) == [f"{HOOKS}/{name}"
                            for name in ("REMOVED", "job-completed.sh", "job-started.sh")]
    machine.run("ls /etc/runner-health/runner-health.conf /var/lib/runner-health/history.jsonl")

    quietly(f"{install} later.{kind}; [ ! -e {HOOKS}/REMOVED ]")
    wait_until(machine.answers)
