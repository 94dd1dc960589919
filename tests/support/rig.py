"""The built programs, a simulated node and a scratch folder, put together."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

from sim.docker import Engine
from sim.node import Node
from sim.runner import Runner, is_alive
from support.waiting import wait_until

SOURCE = Path(__file__).resolve().parents[2]
BUILD = SOURCE / os.environ.get("BUILD", "build")
PROGRAMS = ("runner-health", "runner-healthd", "runner-health-hook", "job-started.sh",
            "job-completed.sh", "runner-health-gpu-test", "tests/shim.so", "tests/strain.so")

# The shipped defaults, with shorter times.
BASE_CONFIG = """
[daemon]
interval = 200ms
[job]
wait = 100ms
"""


class Report(dict):
    def findings(self, check=None, status=None, subject=None):
        wanted = {"check": check, "status": status, "subject": subject}
        return [f for f in self["findings"] if all(v in (None, f[k]) for k, v in wanted.items())]

    def finding(self, check=None, status=None, subject=None):
        found = self.findings(check, status, subject)
        assert len(found) == 1, f"{check} {status} {subject}: {self.findings(check)}"
        return found[0]

    def troubles(self):
        return [f for f in self["findings"] if f["status"] not in ("ok", "skip")]

    def runner(self, name):
        return next(runner for runner in self["runners"] if runner["name"] == name)

    def verdicts(self):
        return {runner["name"]: runner["verdict"] for runner in self["runners"]}


class UnixConnection(http.client.HTTPConnection):
    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self.path)


class Client:
    """The daemon's socket."""

    def __init__(self, socket_path):
        self.socket = socket_path

    def request(self, method, route, body=None):
        with contextlib.closing(UnixConnection("localhost", timeout=30)) as connection:
            connection.path = str(self.socket)
            # A refusal may come before the body has been sent.
            with contextlib.suppress(BrokenPipeError):
                connection.request(method, route,
                                   json.dumps(body) if isinstance(body, dict) else body)
            reply = connection.getresponse()
            return reply.status, json.load(reply)

    def status(self):
        code, report = self.request("GET", "/v1/status")
        assert code == 200
        return Report(report)

    def metrics(self):
        with contextlib.closing(UnixConnection("localhost", timeout=30)) as connection:
            connection.path = str(self.socket)
            connection.request("GET", "/metrics")
            return connection.getresponse().read().decode()

    def answers(self):
        try:
            return self.request("GET", "/v1/status")[0] == 200
        except (OSError, http.client.HTTPException):
            return False

    def until(self, condition, timeout=20):
        """Returns the first report that meets the condition."""
        def attempt():
            report = self.status()
            return condition(report) and report

        def explain():
            report = self.status()
            return report.troubles(), [(r["name"], r["state"]) for r in report["runners"]]
        return wait_until(attempt, timeout, explain, pace=0.02)

    def until_verdict(self, verdict, timeout=20):
        return self.until(lambda report: report["verdict"] == verdict, timeout)

    def until_finding(self, check, status, subject=None, timeout=20):
        report = self.until(lambda report: report.findings(check, status, subject), timeout)
        return report.findings(check, status, subject)[0]

    def until_state(self, name, *states, timeout=30):
        return self.until(lambda report: report.runner(name)["state"] in states, timeout)


class Rig(Client):
    def __init__(self):
        # Open to all, since tests run runners as other users. Short, since it holds sockets.
        self.folder = Path(tempfile.mkdtemp(prefix="rh-"))
        self.folder.chmod(0o755)
        super().__init__(self.folder / "api.sock")
        self.cleanups = contextlib.ExitStack()
        self.cleanups.callback(shutil.rmtree, self.folder)
        self.bin = self.folder / "bin"
        self.bin.mkdir()
        for program in PROGRAMS:
            shutil.copy(BUILD / program, self.bin)
        self.config = self.folder / "etc/runner-health.conf"
        self.config.parent.mkdir(0o700)  # As the package makes it.
        self.config.write_text(BASE_CONFIG)
        self.state_dir, self.log = self.folder / "state", self.folder / "daemon.log"
        self.sysroot = self.folder / "node"
        self.daemon, self.prefix, self.driver_lock = None, [], threading.Lock()
        self.daemon_variables = {}
        self.cleanups.callback(self.stop_daemon)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cleanups.close()

    def simulate(self, kind="mi300x", count=None):
        self.node = Node(self.sysroot, kind, count)
        return self.node

    def configure(self, text):
        with open(self.config, "a") as file:
            file.write(f"{text}\n")

    def leave_listeners_running(self):
        """For a test in which a job must reach the hook of a runner that is sick or held."""
        self.configure("[local]\nenabled = no")

    def write_secret(self, name, content):
        path = self.folder / name
        path.write_bytes(os.fsencode(content))
        path.chmod(0o600)
        return path

    @property
    def hook_variables(self):
        return {"ACTIONS_RUNNER_HOOK_JOB_STARTED": self.bin / "job-started.sh",
                "ACTIONS_RUNNER_HOOK_JOB_COMPLETED": self.bin / "job-completed.sh",
                "RUNNER_HEALTH_SOCKET": self.socket}

    def add_runner(self, name="a", uid=None, section="enrolled = yes", **variables):
        """A section of None leaves it out of the config."""
        runner = Runner(self.folder / name, name, {**self.hook_variables, **variables}, uid)
        self.cleanups.callback(runner.stop)
        if section is not None:
            self.configure(f"[runner {name}]\ndirectory = {runner.directory}\n{section}")
        return runner

    def add_engine(self, name="docker.sock", **options):
        engine = Engine(self.folder / name, **options)
        self.cleanups.callback(engine.stop)
        return engine

    def spawn(self, *command, **options):
        process = subprocess.Popen([str(word) for word in command], **options)
        self.cleanups.callback(process.communicate)
        self.cleanups.callback(process.kill)
        return process

    def occupy(self, gpu, pid, size, alive=is_alive, steps=1):
        """The process holds VRAM, which the driver frees in steps once it has exited."""
        def free():
            while alive(pid) and not stop.wait(0.002):
                pass
            with self.driver_lock:
                self.node.release(pid, leaking=True)
            for step in range(steps):
                stop.wait(0.04 if step else 0)
                with self.driver_lock:
                    gpu.leak(gpu.leaked - size // steps)
            done.set()

        stop, done, driver = threading.Event(), threading.Event(), threading.Thread(target=free)
        with self.driver_lock:
            gpu.hold(pid, size)
        driver.start()
        self.cleanups.callback(driver.join)
        self.cleanups.callback(stop.set)
        return done

    def put_in_cgroup(self, pid, content):
        """A fixture for what the kernel would say of the process."""
        fixture, path = self.folder / f"cgroup-{pid}", f"/proc/{pid}/cgroup"
        fixture.write_text(content + "\n")
        subprocess.run(["mount", "--bind", fixture, path], check=True)

    def history(self, *arguments):
        return json.loads(self.cli("history", "--json", *arguments, expect=0).stdout)

    def until_records(self, *arguments, count=1):
        return wait_until(lambda: (records := self.history(*arguments)["records"])[count - 1:]
                          and records, explain=self.history)

    def mount_tmpfs(self, path, options):
        path.mkdir(parents=True, exist_ok=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "test", path], check=True)
        self.cleanups.callback(subprocess.run, ["umount", "-l", path], check=True)

    def hang_reads(self, path):
        """Reads of the file hang, unkillably, while the flag that this returns exists."""
        flag = self.folder / f"hang-{path.name}"
        server = self.spawn(BUILD / "tests/hang", path, path.read_text(errors="ignore"), flag)
        wait_until(lambda: path.stat().st_size == 4096 or server.poll() is not None)
        self.cleanups.callback(subprocess.run, ["umount", "-l", path], check=True)
        self.cleanups.callback(flag.unlink, missing_ok=True)
        return flag

    def spawn_stuck(self, path):
        """A process that SIGKILL has not ended, in a read of a file given to hang_reads()."""
        (flag := self.folder / f"hang-{path.name}").touch()
        process = subprocess.Popen(["cat", path], stdout=subprocess.DEVNULL)
        wait_until(lambda: str(process.pid) in flag.read_text().split())
        process.kill()
        wait_until(lambda: ") D " in Path(f"/proc/{process.pid}/stat").read_text())
        return process

    def replace_files(self, **replacements):
        """Our programs see files of ours in place of the machine's: PATH="content"."""
        script = "mount -t overlay test /etc -o lowerdir={0}/etc-top:/etc".format(self.folder)
        for path, content in replacements.items():
            own = self.folder / ("etc-top" + path[4:] if path.startswith("/etc/") else "bound")
            own.parent.mkdir(parents=True, exist_ok=True)
            own.write_text(content)
            if not path.startswith("/etc/"):
                script = f"mount --bind {own} {path}"
        self.prefix = ["unshare", "-m", "sh", "-c", f'{script} && exec "$@"', "sh"]

    @property
    def environment(self):
        return {"PATH": os.environ["PATH"], "LD_PRELOAD": str(self.bin / "shim.so"),
                "SIM_SYSROOT": str(self.sysroot), "RUNNER_HEALTH_SOCKET": str(self.socket),
                # Every fork copies the page tables of the quarantine.
                "ASAN_OPTIONS": "verify_asan_link_order=0:exitcode=99:quarantine_size_mb=8",
                "UBSAN_OPTIONS": "halt_on_error=1:exitcode=99"}

    def command(self, *arguments):
        return [str(word) for word in (*self.prefix, self.bin / "runner-health",
                                       "--config", self.config, *arguments)]

    def cli(self, *arguments, expect=None, **options):
        result = subprocess.run(self.command(*arguments), env=self.environment, text=True,
                                capture_output=True, timeout=90, **options)
        assert result.returncode in ((0, 1, 2, 3) if expect is None else (expect,)), result
        return result

    def check(self, *arguments):
        result = self.cli("check", "--json", "--sysroot", self.sysroot, *arguments)
        assert result.stdout, result.stderr
        report = Report(json.loads(result.stdout))
        assert result.returncode == {"healthy": 0, "unhealthy": 1, "unknown": 3}[report["verdict"]]
        return report

    def launch_daemon(self, *options, **variables):
        command = [*self.prefix, self.bin / "runner-healthd", "--config", self.config, "--socket",
                   self.socket, "--state-dir", self.state_dir, "--sysroot", self.sysroot, *options]
        with open(self.log, "a") as log:
            self.daemon = subprocess.Popen(command, stderr=log, env={
                **self.environment, **self.daemon_variables, **variables})

    def start_daemon(self, **variables):
        self.launch_daemon(**variables)
        wait_until(lambda: self.daemon.poll() is not None or self.answers())
        assert self.daemon.poll() is None, self.log.read_text()
        return self.status()

    def stop_daemon(self):
        daemon, self.daemon = self.daemon, None
        if daemon:
            # In this order, since SIGCONT would undo the stop that the leak check waits for.
            daemon.send_signal(signal.SIGCONT)
            daemon.terminate()
            assert daemon.wait(20) == 0, self.log.read_text()

    def kill_daemon(self):
        self.daemon.kill()
        self.daemon.wait()
        # Last, since another thread may start the next daemon as soon as it sees this.
        self.daemon = None

    def restart_daemon(self):
        self.stop_daemon()
        return self.start_daemon()

    def reload(self):
        assert self.request("POST", "/v1/reload")[0] == 200

    def daemon_children(self):
        path = Path(f"/proc/{self.daemon.pid}/task/{self.daemon.pid}/children")
        return [int(pid) for pid in path.read_text().split()]
