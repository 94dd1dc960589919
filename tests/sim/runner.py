"""A stand-in for the runner: its folder, and shells with its processes' names and ancestry."""

import hashlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from sim.node import put
from sim.worker_log import WorkerLog
from support.waiting import wait_until

OBEY = 'while IFS= read -r line; do eval "$line"; done'
CLOCK_REALTIME_COARSE = 5


@dataclass
class HookResult:
    status: int
    output: str
    variables: dict


def read_variables(path):
    return dict(line.split("=", 1) for line in path.read_text().splitlines())


def let_file_clock_catch_up():
    """Files are dated by a clock that lags by up to a tick. The real runner takes far longer than
    that between a hook and a step, or between two jobs."""
    now = time.time()
    wait_until(lambda: time.clock_gettime(CLOCK_REALTIME_COARSE) > now, pace=0.001)


class Runner:
    def __init__(self, directory, name, variables=None, uid=None):
        self.directory, self.name, self.uid = Path(directory), name, uid
        self.variables = dict(variables or {})
        self.listener, self.jobs = None, []
        for folder in "bin", "_work/_temp", "_work/project/project":
            (self.directory / folder).mkdir(parents=True)
        for program in "Runner.Listener", "Runner.Worker":
            shutil.copy(shutil.which("bash"), self.directory / "bin" / program)
        put(node := self.directory / "externals/node20/bin/node", "#!/bin/sh")
        node.chmod(0o755)
        registration = {"agentId": 1, "agentName": name, "workFolder": "_work"}
        (self.directory / ".runner").write_text(json.dumps(registration), encoding="utf-8-sig")
        self.set_env()
        if uid is not None:
            for path in self.directory, *self.directory.rglob("*"):
                os.chown(path, uid, uid)

    def set_env(self, **variables):
        self.variables.update(variables)
        path = self.directory / ".env"
        lines = [f"{name}={value}\n" for name, value in self.variables.items() if value is not None]
        path.with_name(".env.new").write_text("".join(lines))
        path.with_name(".env.new").replace(path)

    def start(self, groups=(), inherited=None, prefix=(), stdout=None):
        if self.uid is not None:
            prefix = [*prefix, "setpriv", f"--reuid={self.uid}", f"--regid={self.uid}",
                      "--groups=" + ",".join(map(str, (self.uid, *groups)))]
        self.in_force = {k: v for k, v in self.variables.items() if v is not None}
        self.listener = subprocess.Popen(
            [*prefix, self.directory / "bin/Runner.Listener", "-c", OBEY], stdin=subprocess.PIPE,
            env={"PATH": os.defpath, "HOME": str(self.directory), **(inherited or {})},
            cwd=self.directory, text=True, start_new_session=True, stdout=stdout)
        name = Path(f"/proc/{self.listener.pid}/comm")
        wait_until(lambda: name.read_text() == "Runner.Listener\n")
        return self

    def stop(self):
        if self.listener:
            # It has not been reaped, or has children, so the group's id cannot have been reused.
            if self.listener.returncode is None:
                os.killpg(self.listener.pid, signal.SIGKILL)
            self.listener.wait()
            for pipe in filter(None, (self.listener.stdin, self.listener.stdout)):
                pipe.close()
            self.listener = None

    @property
    def docker_label(self):
        text = (self.directory / ".runner").read_text(encoding="utf-8-sig")
        return hashlib.sha256(text.lower().encode()).hexdigest()[:6]

    def state(self):
        """The listener's: S, T or Z."""
        return Path(f"/proc/{self.listener.pid}/stat").read_text().rsplit(")", 1)[1].split()[0]

    def begin_job(self, **variables):
        self.jobs.append(Job(self, len(self.jobs) + 1, variables))
        return self.jobs[-1]


class Job:
    """A job has no worker's log, and so the result "unknown", until a test calls succeed(), fail(),
    fail_in_containers(), fail_in_set_up(), cancel() or begin_step()."""

    def __init__(self, runner, number, variables):
        self.runner, self.calls = runner, 0
        self.temp = runner.directory / "_work/_temp"
        self.files = runner.directory / f"_work/job{number}"
        self.files.mkdir()
        self.files.chmod(0o777)
        self.summary = self.files / "summary.md"
        os.mkfifo(self.files / "orders", 0o666)
        if runner.uid is not None:
            for path in self.files, self.files / "orders":
                os.chown(path, runner.uid, runner.uid)
        variables = {
            **runner.in_force, "RUNNER_NAME": runner.name, "RUNNER_TEMP": self.temp,
            "GITHUB_WORKSPACE": runner.directory / "_work/project/project",
            "GITHUB_REPOSITORY": "example/project", "GITHUB_RUN_ID": 100 + number,
            "GITHUB_RUN_ATTEMPT": 1, "GITHUB_WORKFLOW": "tests", "GITHUB_JOB": "gpu",
            "GITHUB_SERVER_URL": "https://github.example", "GITHUB_STEP_SUMMARY": self.summary,
            "RUNNER_TRACKING_ID": f"github_{uuid.uuid4()}", **variables}
        self.log = WorkerLog(runner, variables)
        command = ["env", *(f"{name}={value}" for name, value in variables.items()),
                   str(runner.directory / "bin/Runner.Worker"), "-c", OBEY]
        print(f"{shlex.join(command)} <{self.files}/orders &", file=runner.listener.stdin,
              flush=True)
        self.orders = wait_until(self.open_orders, explain=lambda: "the listener took no job")
        self.pid = int(self.run("echo $$").output)
        self.start_ticks = Path(f"/proc/{self.pid}/stat").read_text().rsplit(")", 1)[1].split()[19]

    def open_orders(self):
        assert self.runner.listener.poll() is None, "the listener has been ended"
        try:
            fd = os.open(self.files / "orders", os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return None
        os.set_blocking(fd, True)
        return open(fd, "w")

    def begin(self, command):
        """Starts a command as the worker's child. Returns a function that waits for it."""
        self.calls += 1
        base = self.files / str(self.calls)
        print(f": >{base}.env; GITHUB_ENV={base}.env {command} >{base}.out 2>&1 </dev/null; "
              f"echo $? >{base}.status", file=self.orders, flush=True)

        def finish(timeout=40):
            status = base.with_suffix(".status")
            wait_until(lambda: status.exists() and status.read_text(), timeout)
            return HookResult(int(status.read_text()),
                              base.with_suffix(".out").read_bytes().decode(),
                              read_variables(base.with_suffix(".env")))
        finish.output = base.with_suffix(".out")
        return finish

    def run(self, command):
        return self.begin(command)()

    def step(self, script):
        """Runs a script from the temporary folder, as the runner does a step."""
        (self.temp / "step.sh").write_text(script)
        return self.run(f"bash -e {self.temp}/step.sh")

    def begin_started(self):
        return self.begin('bash -e "$ACTIONS_RUNNER_HOOK_JOB_STARTED"')

    def started(self):
        return self.begin_started()()

    def begin_step(self, name, ago=0):
        """Logs that a step began `ago` seconds ago. Without this, a step begins with its job."""
        self.log.begin_step(name, time.time() - ago)
        return self

    def succeed(self, step="Run tests"):
        self.log.end_step(step, "", 0)
        return self

    def fail(self, step="Run tests", exit_code=1):
        self.log.end_step(step, "Failed", exit_code)
        return self

    def fail_in_containers(self):
        return self.fail("Initialize containers", 125)

    def fail_in_set_up(self):
        """The real runner calls no hook for such a job, so end() follows."""
        self.log.fail_set_up()
        return self

    def cancel(self, step="Run tests"):
        self.log.end_step(step, "Canceled", 130)
        return self

    def completed(self):
        self.log.begin_completed_hook()
        return self.run('bash -e "$ACTIONS_RUNNER_HOOK_JOB_COMPLETED"')

    def spawn(self, detached=False, command="sleep 600", name="sleep"):
        """Starts a process that stays, and returns its pid once it has that name."""
        path = self.files / f"pid{self.calls}"
        command = f"{command} </dev/null & echo $! >{path}"
        print(f"({command})" if detached else command, file=self.orders, flush=True)
        self.run("true")
        pid = int(path.read_text())
        wait_until(lambda: Path(f"/proc/{pid}/comm").read_bytes() == os.fsencode(name) + b"\n")
        return pid

    def admit(self):
        """Runs the started hook, and keeps the labels that GPU_FLAG gives a container."""
        result = self.started()
        assert result.status == 0, result.output
        self.labels = dict(word.split("=")[1:] for word in
                           result.variables.get("GPU_FLAG", "").split() if "--label" in word)
        let_file_clock_catch_up()
        return self

    def finish(self):
        """Returns what the completed hook printed."""
        result = self.completed()
        assert result.status == 0, result.output
        self.end()
        return result.output

    def end(self):
        self.log.close()
        self.orders.close()
        wait_until(lambda: not is_alive(self.pid))
        let_file_clock_catch_up()


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
