"""The unmodified Actions runner, taking jobs from a mock service on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

from support.waiting import wait_until

CACHE = Path(os.environ.get("TEST_CACHE", "/nonexistent"))
CONDA = CACHE / "runner"
# ACTIONS_RUNNER_DIR names an unpacked runner to use in place of conda-forge's.
PACKAGE = Path(os.environ.get("ACTIONS_RUNNER_DIR", CONDA / "lib/actions-runner"))
SERVICE = Path(__file__).with_name("actions_service.py")
RUNTIME = {"RUNNER_ALLOW_RUNASROOT": "1"} | (
    {} if "ACTIONS_RUNNER_DIR" in os.environ else {"LD_LIBRARY_PATH": str(CONDA / "lib")})


def is_available():
    return (PACKAGE / "bin/Runner.Listener").exists()


class RealRunner:
    def __init__(self, rig, name="a", ephemeral=False, **variables):
        self.rig, self.name = rig, name
        self.directory, self.logs = rig.folder / name, rig.folder / f"{name}-logs"
        # Never its registration or credentials, should a user's folder have any.
        shutil.copytree(PACKAGE, self.directory, ignore=shutil.ignore_patterns(
            ".runner*", ".credentials*", ".env", ".path", ".service", "_work", "_diag", "node16"))
        shutil.copy(self.directory / "bin/runsvc.sh", self.directory)
        node = self.directory / "externals/node20/bin/node"
        if not node.exists():
            node.parent.mkdir(parents=True)
            node.symlink_to(CONDA / "bin/node")
        (self.directory / ".env").write_text("".join(f"{k}={v}\n" for k, v in variables.items()))

        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.service = [sys.executable, SERVICE, "--port", str(self.port)]
        self.register(ephemeral)
        rig.spawn(*self.service, "serve", self.logs, "--eager", "--requeue", "2",
                  stdout=subprocess.DEVNULL)
        wait_until(self.service_is_up)

    def register(self, ephemeral):
        subprocess.run([*self.service, "configure", self.directory, "--name", self.name,
                        *["--ephemeral"] * ephemeral], check=True)

    def service_is_up(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self, script="./run.sh", **variables):
        environment = {"PATH": f"{self.rig.bin}:{os.defpath}", "HOME": str(self.directory),
                       "RUNNER_HEALTH_SOCKET": str(self.rig.socket), **RUNTIME, **variables}
        self.process = self.rig.spawn("bash", "-c", script, cwd=self.directory, env=environment,
                                      stdout=subprocess.DEVNULL, start_new_session=True)
        self.rig.cleanups.callback(self.kill_group)
        return self

    def start_loop(self):
        return self.start(
            f"while runner-health wait {self.name} || [ $? = 127 ]; do ./run.sh; done")

    def kill_group(self):
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)

    def control(self, what, value=None):
        data = None if value is None else json.dumps(value).encode()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self.port}/control/{what}", data, timeout=10) as reply:
            return json.load(reply)

    def events(self, event, job=None):
        return [e for e in self.control("events")
                if e["event"] == event and job in (None, e.get("job"))]

    def until_event(self, event, job=None, count=1, timeout=90):
        return wait_until(lambda: self.events(event, job)[count - 1:], timeout,
                          lambda: self.control("events")[-8:], pace=0.03)[0]

    def until_polling(self, status):
        """A poll says Busy from a job's start until the listener has logged its end."""
        wait_until(lambda: self.events("poll")[-1]["status"] == status, 90,
                   lambda: self.control("events")[-8:], pace=0.03)

    def queue(self, name, *steps, **options):
        self.control("job", {"name": name, "steps": list(steps) or ["true"], **options})

    def result(self, name):
        return self.until_event("completejob", name)

    def run(self, name, *steps, **options):
        self.queue(name, *steps, **options)
        return self.result(name)

    def job_log(self, name):
        return (self.logs / f"{name}.log").read_text()

    def begin_long_job(self, name):
        """Returns, once the job is in its step, a function that lets it end."""
        began, end = self.directory / f"{name}.began", self.directory / f"{name}.end"
        self.queue(name, f"touch '{began}'; until [ -e '{end}' ]; do sleep 0.05; done")
        wait_until(began.exists, 90, lambda: self.control("events")[-8:])
        return end.touch
