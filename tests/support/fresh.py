"""Debian trees with nothing but systemd in them, which install the rest from the network."""

import fcntl
import shutil

from support.machine import Machine
from support.packages import run
from support.real_runner import CACHE


def mirror():
    return run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian",
               "Label: Debian").split()[0]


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


def fresh_machine(rig, release):
    machine = Machine(rig, installed=False, tree=fresh_tree(release))
    shutil.copy("/etc/resolv.conf", machine.root / "etc")
    machine.write("/etc/apt/apt.conf.d/unattended", 'APT::Get::Assume-Yes "true";')
    machine.write("/etc/dpkg/dpkg.cfg.d/unattended", "force-unsafe-io")
    return machine
