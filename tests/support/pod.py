"""A process in a pod's cgroup and in namespaces of its own, with some of the render nodes."""

import contextlib
import os
import secrets
import shlex
import uuid

from support.machine import cgroup_homes
from support.waiting import wait_until

DEVICES = {"null": 3, "zero": 5, "random": 8, "urandom": 9}


class Pod:
    def __init__(self, rig, gpus, uid=None):
        self.uid, self.gpus = uid or str(uuid.uuid4()), gpus
        self.name = f"pod-{self.uid}"
        self.homes = cgroup_homes(
            f"kubepods-{rig.folder.name}-pod{self.uid.replace('-', '_')}.slice")
        self.scope = f"cri-containerd-{secrets.token_hex(32)}.scope"
        for home in self.homes:
            (home / self.scope).mkdir(parents=True)
        rig.cleanups.callback(self.remove)

    def wrap(self, script, folder=None):
        """A shell line that runs the script in a container of the pod, with `folder` at /mnt."""
        inside = ["mount -t tmpfs dev /dev", "mkdir /dev/dri /dev/shm", "ln -s /proc/self/fd /dev",
                  *(f"mknod -m 666 /dev/{name} c 1 {minor}" for name, minor in DEVICES.items()),
                  *(f"touch /dev/dri/renderD{gpu.minors[0]}" for gpu in self.gpus),
                  *[f"mount --bind {folder} /mnt", "cd /mnt"] * bool(folder), script]
        join = "".join(f"echo $$ >{home}/{self.scope}/cgroup.procs; " for home in self.homes)
        return (f"{join}exec unshare -mpCf --mount-proc --kill-child "
                f"sh -c {shlex.quote(' && '.join(inside) + '; exit $?')}")

    def remove(self):
        def attempt():
            for home in self.homes:
                for folder, _, _ in os.walk(home, topdown=False):
                    with contextlib.suppress(OSError):
                        os.rmdir(folder)
            return not any(home.exists() for home in self.homes)
        wait_until(attempt)
