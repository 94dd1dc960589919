"""The README's commands and the container image, on fresh Debian trees. These use the network."""

import fcntl
import json
import os
import re
import shutil
import subprocess

import pytest

from sim.runner import Runner
from support import rocr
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
    blocks = re.findall(r"```sh\n(.*?)```", (SOURCE / "README.md").read_text(), re.DOTALL)
    return [line for block in blocks for line in block.splitlines()]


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

    # All of the tests would take as long again for each tree.
    prefix = "cd /src; export HOME=/home/ci TESTS=tests/unit DEBIAN_FRONTEND=noninteractive; "
    for command in readme_commands():
        result = machine.run(prefix + command, check=False, user="ci", timeout=900)
        assert result.returncode == 0, (command, result.stdout[-3000:], result.stderr[-3000:])
    machine.until(lambda report: report.runner("mi300-a")["enrolled"] and
                  report["mode"] == "enforce")


def test_image_is_built_from_a_local_base_and_runs(rig, node):
    buildah = ["buildah", "--root", rig.folder / "images", "--runroot", rig.folder / "run",
               "--storage-driver", "overlay"]
    base = run(*buildah, "from", "scratch").strip()
    run(*buildah, "add", base, fresh_tree("trixie"), "/")
    run(*buildah, "commit", "--rm", base, "localhost/base")
    run(*buildah, "bud", "--isolation", "chroot", "--pull-never",
        "--build-arg", "BASE=localhost/base",
        "-f", "packaging/container/Containerfile", "-t", "localhost/product", ".", cwd=SOURCE)
    container = run(*buildah, "from", "--pull-never", "localhost/product").strip()
    rig.cleanups.callback(subprocess.run, ["umount", "-R", rig.folder / "images/overlay"])
    rig.cleanups.callback(run, *buildah, "rm", container)
    entrypoint = json.loads(run(*buildah, "inspect", container))["OCIv1"]["config"]["Entrypoint"]

    inside = [*buildah, "run", "--isolation", "chroot", "-v", f"{rig.folder}/shared:/shared", "-v",
              f"{rig.sysroot}:/node", container]
    (rig.folder / "shared").mkdir()
    (rig.folder / "shared/conf").write_text(rig.config.read_text())
    output = run(*inside, "sh", "-ec", f"""
        {entrypoint[0]} --config /shared/conf --socket /shared/api.sock --sysroot /node &
        until runner-health status --socket /shared/api.sock; do sleep 0.1; kill -0 $!; done
        cp /usr/libexec/runner-health/static/* /shared
        runner-health hold --socket /shared/api.sock
        # With no library at all.
        chroot /shared /runner-health-hook wait --socket /api.sock --timeout 0 2>&1 || true
        kill $!; wait""")
    assert "8 GPUs" in output and "gave up waiting: it is held" in output
    assert os.access(rig.folder / "shared/job-started.sh", os.X_OK)

    # With the image's own helper and ROCr.
    driver, helper = rocr.install(rig), f"/usr/libexec/runner-health/{rocr.HELPER}"
    library = rig.sysroot / "opt/rocm/lib" / rocr.LIBRARY.name
    library.unlink()
    (rig.sysroot / "usr/lib/x86_64-linux-gnu").mkdir(parents=True)
    (rig.sysroot / "usr/lib/x86_64-linux-gnu" / library.name).symlink_to(
        f"/usr/lib/x86_64-linux-gnu/{library.name}")
    output = run(*inside[:-1], *(word for name in ("bin", "real", "node", "helper.log") for word in
                                 ("-v", f"{rig.folder / name}:{rig.folder / name}")),
                 container, "sh", "-ec", f"""
        cp {helper} {rig.folder}/real; cp {rig.bin / rocr.HELPER} {helper}
        runner-health test --deep --gpu {node.gpus[0].address} --sysroot {rig.sysroot}""")
    assert "passed the deep test" in output and driver.sessions[0].copies
