"""The README's commands, on fresh Debian trees. These use the network."""

import re
import shutil

import pytest

from sim.runner import Runner
from support.fresh import fresh_machine
from support.packages import run
from support.rig import SOURCE

pytestmark = pytest.mark.root


def readme_commands():
    text = (SOURCE / "README.md").read_text()
    build, install = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    return (build + install).splitlines() + re.findall(r"`(sudo runner-health .*?)`", text)


@pytest.mark.parametrize("release, source", [("bookworm", "clone"), ("trixie", "archive"),
                                             ("bullseye", "archive")])
def test_readmes_commands_work_as_written(rig, node, release, source):
    machine = fresh_machine(rig, release)
    shutil.rmtree(machine.root / "etc/runner-health")
    # The shim is built for the host's libc. Without it, gpu.open is skipped.
    machine.write("/etc/systemd/system/runner-health.service.d/simulator.conf",
                  "Environment=LD_PRELOAD=\n", append=True)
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
