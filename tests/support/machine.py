"""A Debian tree booted under systemd-nspawn: real systemd as PID 1, and a real Docker engine.

It shares the rig's folder, at the same path, and the tests' private network."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

from support.real_runner import CACHE, RUNTIME, RealRunner
from support.rig import BUILD, SOURCE, Client, Report
from support.waiting import wait_until

TREE = CACHE / "tree"
NEW_TREE = CACHE / "new-tree"  # Debian 13, whose Docker has the containerd image store
DOCKER_CONFIG = {"iptables": False, "ip6tables": False, "ip-forward": False, "ip-masq": False,
                 "bridge": "none", "storage-driver": "vfs"}
CI_UID, RENDER_GID = 2000, 2100
STOCK_UNIT = """
[Service]
ExecStart={0}/runsvc.sh
User=ci
WorkingDirectory={0}
KillMode=process
KillSignal=SIGTERM
TimeoutStopSec=5min
{1}
[Install]
WantedBy=multi-user.target
"""


def is_available():
    return all(tree.with_suffix(".ready").exists() for tree in (TREE, NEW_TREE))


def cgroup_homes(name):
    """On a host with both cgroup versions, nspawn uses one hierarchy of each."""
    root = Path("/sys/fs/cgroup")
    hierarchies = [root / "systemd", root / "unified"] if (root / "unified").is_dir() else [root]
    return [hierarchy / name for hierarchy in hierarchies]


class Machine(Client):
    def __init__(self, rig, installed=True, tree=TREE):
        self.rig, self.root, self.nspawn = rig, rig.folder / "machine", None
        for name in "machine", "upper", "work":
            (rig.folder / name).mkdir()
        layers = f"lowerdir={tree},upperdir={rig.folder}/upper,workdir={rig.folder}/work"
        subprocess.run(["mount", "-t", "overlay", "test", self.root, "-o", layers], check=True)
        rig.cleanups.callback(subprocess.run, ["umount", "-l", self.root], check=True)
        rig.cleanups.callback(self.halt)

        if installed:
            subprocess.run(["make", "-s", "-C", SOURCE, "-o", "all", "install", f"BUILD={BUILD}",
                            f"DESTDIR={self.root}"], check=True, env={"PATH": os.environ["PATH"]})
        self.write("/etc/docker/daemon.json", json.dumps(DOCKER_CONFIG))
        self.write("/etc/runner-health/runner-health.conf", rig.config.read_text())
        self.simulator = " ".join(f"{k}={v}" for k, v in rig.environment.items()
                                  if k not in ("PATH", "RUNNER_HEALTH_SOCKET"))
        self.write("/etc/systemd/system/runner-health.service.d/simulator.conf",
                   f"[Service]\nEnvironment={self.simulator}\nExecStart=\n"
                   f"ExecStart=runner-healthd --sysroot {rig.sysroot}\n")
        for script in (f"groupadd -g {RENDER_GID} gpu", f"useradd -m -U -u {CI_UID} -G gpu ci",
                       *["systemctl -q disable docker docker.socket containerd"] *
                       (tree in (TREE, NEW_TREE)),
                       "systemctl -q mask timers.target getty.target",
                       *["systemctl -q enable runner-health"] * installed):
            subprocess.run(["chroot", self.root, "sh", "-c", script], check=True,
                           capture_output=True)
        rig.node.restrict_devices(RENDER_GID)

    def write(self, path, text, append=False):
        path = self.root / path.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a" if append else "w") as file:
            file.write(text)

    def configure(self, text):
        self.write("/etc/runner-health/runner-health.conf", f"{text}\n", append=True)
        if self.nspawn:
            assert self.request("POST", "/v1/reload")[0] == 200

    def boot(self):
        homes = cgroup_homes(self.rig.folder.name)
        enter = "".join(f"mkdir -p {home}; echo $$ >{home}/cgroup.procs; " for home in homes)
        variables = {"PATH": os.environ["PATH"], "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"}
        # With IPv6, Docker must write /proc/sys/net. That may never be the real machine's.
        if "TEST_OWN_NETWORK" in os.environ:
            variables["SYSTEMD_NSPAWN_API_VFS_WRITABLE"] = "network"
        self.nspawn = subprocess.Popen(
            ["unshare", "-m", "sh", "-c", f'{enter}mount -t tmpfs run /run; exec "$@"', "sh",
             "systemd-nspawn", "-q", "--boot", "-D", self.root, "-M", self.rig.folder.name[3:]
             .replace("_", "0"), "--register=no", "--keep-unit", "--link-journal=no",
             "--console=read-only", "--resolv-conf=off", "--timezone=off",
             "--capability=CAP_NET_ADMIN",
             "--system-call-filter=@keyring bpf adjtimex clock_adjtime",
             f"--bind={self.rig.folder}", f"--bind-ro={CACHE}", "--tmpfs=/var/lib/docker"],
            env=variables, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL)
        self.pid = wait_until(self.find_init, 30)
        self.socket = f"/proc/{self.pid}/root/run/runner-health/api.sock"
        wait_until(lambda: self.run("systemctl is-system-running --wait", check=False).stdout
                   .strip() in ("running", "degraded"), 60)
        return self

    def find_init(self):
        children = Path(f"/proc/{self.nspawn.pid}/task/{self.nspawn.pid}/children")
        for pid in children.read_text().split():
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/comm").read_text() == "systemd\n":
                    return int(pid)
        return None

    def halt(self):
        """Pulls the plug."""
        if not self.nspawn:
            return
        if self.nspawn.poll() is None:
            os.kill(self.find_init() or self.nspawn.pid, signal.SIGKILL)
        self.nspawn.wait()
        self.nspawn = None
        for home in cgroup_homes(self.rig.folder.name):
            for folder, _, _ in os.walk(home, topdown=False):
                os.rmdir(folder)

    def reboot(self):
        self.halt()
        self.boot()

    def command(self, script, user=None):
        become = ["setpriv", "--reuid", user, "--regid", user, "--init-groups"] if user else []
        return ["nsenter", "-t", str(self.pid), "-a", *become, "env", "-i",
                "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
                f"XDG_RUNTIME_DIR=/run/user/{CI_UID if user else 0}", "sh", "-c", script]

    def run(self, script, check=True, user=None, timeout=120):
        result = subprocess.run(self.command(script, user), capture_output=True, text=True,
                                timeout=timeout)
        assert not check or result.returncode == 0, result
        return result

    def check(self, arguments=""):
        return Report(json.loads(self.run(
            f"{self.simulator} runner-health check --json --sysroot {self.rig.sysroot} {arguments}",
            check=False).stdout))

    def unit_state(self, unit, user=None):
        flag = "--user" if user else ""
        return self.run(f"systemctl {flag} is-active {unit}", False, user).stdout.strip()

    def journal(self, arguments="-u runner-health"):
        output = self.run(f"journalctl --sync; journalctl -o json {arguments}").stdout
        return [json.loads(line) for line in output.splitlines()]

    def make_devices(self):
        """For containers to be given. They stand for the simulated node's, and read as empty."""
        self.run("mkdir /dev/dri; mknod -m 660 /dev/kfd c 1 3; for n in $(seq 128 8 184); do "
                 "mknod -m 660 /dev/dri/renderD$n c 1 3; done; "
                 f"chgrp {RENDER_GID} /dev/kfd /dev/dri/*")
        return self

    def make_box(self):
        self.run("mkdir -p /box/bin; cd /box/bin; cp /bin/busybox .; "
                 "for a in $(busybox --list); do [ -e $a ] || ln -s busybox $a; done")

    def start_docker(self):
        """With an image "box" of busybox, which comes from no registry."""
        self.make_box()
        self.run("usermod -aG docker ci; systemctl start docker; "
                 "tar -C /box -c . | docker import - box")

    def make_layer(self, name, mib=0):
        """A tar of busybox, and of a file of that size that cannot be compressed."""
        self.run(f"head -c {mib}M /dev/urandom >/box/{name}; "
                 f"tar -C /box -cf /{name}.tar bin {name}; rm /box/{name}")
        return (self.root / f"{name}.tar").read_bytes()

    def images(self):
        def listing():
            """With the containerd store it fails if an image goes while it is being made."""
            result = self.run("docker images --format {{.Repository}}", check=False)
            return result.returncode == 0 and result

        return sorted(name.split("/")[-1] for name in wait_until(listing).stdout.split())

    def is_alive(self, pid):
        return self.run(f"ps -o state= -p {pid}", False).stdout.strip() not in ("", "Z")

    def add_runner(self, name="a", unit=STOCK_UNIT, path=None, **options):
        """A real runner of user ci, with a unit like the one that svc.sh installs."""
        runner = RealRunner(self.rig, name, **options)
        subprocess.run(["chown", "-hR", f"{CI_UID}:{CI_UID}", runner.directory], check=True)
        runner.unit = f"actions.runner.example.{name}.service"
        environment = "Environment=" + " ".join(f"{k}={v}" for k, v in RUNTIME.items())
        self.write(path or f"/etc/systemd/system/{runner.unit}",
                   unit.format(runner.directory, environment))
        return runner

    def enroll_and_start(self, runner):
        self.run(f"systemctl daemon-reload; runner-health enroll {runner.directory}")
        self.run(f"systemctl -q enable --now {runner.unit}")
        runner.until_event("poll")
        self.until_state(runner.name, "idle")
        return runner
