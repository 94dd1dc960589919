"""The guest as a node: our package on it, and its two real runners."""

import contextlib
import json

from driver.qemu import Guest
from support.real_runner import RealRunner
from support.rig import SOURCE, Client

ADDRESSES = "0000:01:00.0", "0000:02:00.0"


class Node(Guest, Client):
    socket = "/run/runner-health/api.sock"

    def install(self):
        self.write("/tmp/package.deb", next(SOURCE.glob("runner-health_*.deb")).read_bytes())
        self.run("dpkg -i /tmp/package.deb")
        self.wait_for(self.answers)

    def configure(self, text):
        self.write("/etc/runner-health/conf.d/test.conf", f"{text}\n")
        assert self.request("POST", "/v1/reload")[0] == 200

    def request(self, method, route, body=None):
        return self.call("request", self.socket, method, route, body)

    def until(self, condition, timeout=None):
        """No time that suits the simulator means anything here."""
        def explain():
            report = self.status()
            return report.troubles(), [(r["name"], r["state"]) for r in report["runners"]]
        return self.wait_for(lambda: condition(report := self.status()) and report, explain)

    def ask(self, command):
        """Runs a command of ours, whatever its status."""
        return json.loads(self.run(f"runner-health {command} --json 2>/dev/null", check=False))

    def count_in_kernel_log(self, words):
        return self.run("dmesg").count(words)

    @contextlib.contextmanager
    def kept_in_reset(self):
        """The driver then spins on a register, which is very slow here. So the agent goes first."""
        def count(words):
            return self.count_in_kernel_log(words) - before.count(words)

        before = self.run("chrt -f -p 1 $PPID; dmesg")
        self.fault(0, "slow")
        try:
            self.run(f"cat /sys/kernel/debug/dri/{ADDRESSES[0]}/amdgpu_gpu_recover &")
            self.wait_for(lambda: count("GPU smu mode1 reset") == len(ADDRESSES))
            yield
        finally:
            self.fault(0, "slow", 0)
            self.run("chrt -o -p 0 $PPID")
        self.wait_for(lambda: count(") succeeded!"))
        self.await_success(": </dev/kfd")

    def start_unit(self, name, command):
        """For a program that is no job's, and prints a line when it is ready."""
        self.run(f"systemd-run -q --collect -u {name} -p StandardOutput=truncate:/run/{name}.out "
                 f"-p StandardError=journal -p ExitType=cgroup {command}")
        self.await_success(f"test -s /run/{name}.out")


class Runner(RealRunner):
    """As build-guest has installed it. Runner a has the first GPU, and b the second."""

    def __init__(self, node, name):
        self.node, self.name, self.port = node, name, 8000 + "ab".index(name)
        self.directory, self.unit = f"/home/ci/{name}", f"actions.runner.example.{name}.service"

    def control(self, what, value=None):
        return self.node.call("request", self.port, "POST", f"/control/{what}", value)[1]

    def until_event(self, event, job=None, count=1):
        return self.node.wait_for(lambda: self.events(event, job)[count - 1:],
                                  lambda: self.control("events")[-8:])[0]

    def job_log(self, name):
        return self.node.read(f"/var/log/jobs/{name}.log").decode()

    def unit_state(self):
        return self.node.run(f"systemctl is-active {self.unit}", check=False).strip()
