"""The README's commands, on fresh Debian trees. These use the network."""

import fcntl
import re
import shutil
import subprocess

import pytest

from sim.runner import Runner
from support.machine import Machine
from support.real_runner import CACHE
from support.rig import SOURCE

pytestmark = pytest.mark.root


def run(*command, **options):
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True,
                            **options)
    assert result.returncode == 0, (result.stdout + result.stderr)[-4000:]
    return result.stdout


def fresh_tree(release):
    tree = CACHE / f"fresh-{release}"
    with open(tree.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not tree.with_suffix(".ready").exists():
            shutil.rmtree(tree, ignore_errors=True)
            run("mmdebstrap", "--quiet", "--variant=apt",
                "--include=systemd,systemd-sysv,dbus,sudo,passwd", release, tree,
                f"deb {mirror()} {release} main")
            tree.with_suffix(".ready").touch()
    return tree


def mirror():
    return run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian",
               "Label: Debian").split()[0]


def readme_commands():
    text = (SOURCE / "README.md").read_text()
    build, install = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    return (build + install).splitlines() + re.findall(r"`(sudo runner-health .*?)`", text)


@pytest.mark.parametrize("release, source", [("bookworm", "clone"), ("trixie", "archive"),
                                             ("bullseye", "archive")])
def test_readmes_commands_work_as_written(rig, node, release, source):
    machine = Machine(rig, installed=False, tree=fresh_tree(release))
    shutil.rmtree(machine.root / "etc/runner-health")
    # The shim is built for the host's libc. Without it, gpu.open is skipped.
    machine.write("/etc/systemd/system/runner-health.service.d/simulator.conf",
                  "Environment=LD_PRELOAD=\n", append=True)
    shutil.copy("/etc/resolv.conf", machine.root / "etc")
    machine.write("/etc/apt/apt.conf.d/unattended", 'APT::Get::Assume-Yes "true";')
    machine.write("/etc/dpkg/dpkg.cfg.d/unattended", "force-unsafe-io")
    if source == "clone":
        run("git", "clone", "-q", f"file://{SOURCE}", machine.root / "src")
    else:
        (machine.root / "src").mkdir()
        run("make", "-C", SOURCE, "dist", f"BUILD={rig.folder}")
        run("tar", "-xf", *rig.folder.glob("*.tar.gz"), "--strip-components=1", "-C",
            machine.root / "src")
    Runner(machine.root / "home/ci/actions-runner", "mi300-a")
    machine.boot().run("chown -R ci: /home/ci; usermod -aG sudo ci; chown -R ci: /src; "
                       "echo '%sudo ALL=NOPASSWD: ALL' >/etc/sudoers.d/test")
    machine.run("cd /home/ci/actions-runner; cp /bin/bash bin/Runner.Listener; "
                "setsid bin/Runner.Listener -c 'sleep 9000; :' >/dev/null 2>&1 &", user="ci")

    # All of the tests would take as long again for each tree.
    prefix = "cd /src; export HOME=/home/ci TESTS=tests/unit DEBIAN_FRONTEND=noninteractive; "
    for command in readme_commands():
        result = machine.run(prefix + command, check=False, user="ci", timeout=900)
        assert result.returncode == 0, (command, result.stdout[-3000:], result.stderr[-3000:])
    machine.until(lambda report: report.runner("mi300-a")["enrolled"] and
                  report["mode"] == "warn")
