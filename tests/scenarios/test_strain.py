"""Our own troubles withdraw no healthy runner, harm no job and lose no latch."""

import contextlib
import json
import os
import random
import signal
import time

import pytest

from sim import strain
from sim.strain import ALWAYS
from sim.runner import is_alive
from support import soak
from support.waiting import wait_until

JOBS = 15


class Scene:
    """Runners "idle" and "busy" are healthy. Runner "sick" has a latch whose cause is gone."""

    def __init__(self, rig, node):
        self.rig, self.dials, self.dice = rig, strain.attach(rig), random.Random(8)
        engine = rig.add_engine()
        rig.configure("[daemon]\ninterval = 50ms\nunknown_limit = 1s\n"
                      "[local]\nquiet_time = 100ms\n[disk]\nfail_below = 9000TiB\n"
                      "[cleanup]\ntmp = no")  # It is the machine's own.
        self.idle, self.busy, _ = (
            rig.add_runner(name, ROCR_VISIBLE_DEVICES=str(number), DOCKER_HOST=engine.host,
                           RUNNER_HEALTH_DISK_FAIL_BELOW="none")
            for number, name in enumerate(("idle", "busy", "sick")))
        self.idle.start()
        self.busy.start()
        node.gpus[2].set_ras(ue=1)
        rig.start_daemon()
        wait_until(lambda: saved_latches(rig))
        node.gpus[2].set_ras(ue=0)

    def keep_daemon_up(self):
        """As systemd does."""
        while self.rig.daemon.poll() is not None:
            self.rig.launch_daemon()
            wait_until(lambda: self.rig.daemon.poll() is not None or self.rig.answers())

    def run_jobs(self, disturb=lambda: None):
        for _ in range(JOBS):
            job = self.busy.begin_job()
            hook = job.begin_started()
            disturb()
            self.keep_daemon_up()
            assert hook().status == 0
            helper = job.spawn(detached=True)
            disturb()
            self.keep_daemon_up()
            job.step(f"{self.rig.bin}/runner-health-hook started")
            assert is_alive(helper)
            job.finish()

    def assert_unharmed(self):
        self.dials.fork = self.dials.allocation = self.dials.write = self.dials.open = 0
        wait_until(lambda: self.keep_daemon_up() or self.rig.answers())
        # A full disk leaves the waiting records out of the state, and a crash would lose them.
        wait_until(lambda: "lost_records" not in (self.rig.state_dir / "state.json").read_text())
        self.rig.kill_daemon()
        self.rig.start_daemon()
        report = self.rig.until(lambda report: report.verdicts() == {
            "idle": "healthy", "busy": "healthy", "sick": "unhealthy"})
        assert report.finding("gpu.ras", "fail")["latched"] and report["problems"] == []
        assert self.idle.state() == self.busy.state() == "S"
        assert "out of service" not in self.rig.log.read_text()


def saved_latches(rig):
    with contextlib.suppress(FileNotFoundError, ValueError):
        return json.loads((rig.state_dir / "state.json").read_text())["policy"]["latches"]


@pytest.fixture
def scene(rig, node):
    return Scene(rig, node)


@pytest.mark.parametrize("call, chance", [
    ("fork", ALWAYS // 3), ("write", ALWAYS // 2), ("open", ALWAYS // 50),
    pytest.param("allocation", 10, marks=pytest.mark.unsanitized)])
def test_calls_that_fail_at_random(scene, call, chance):
    setattr(scene.dials, call, chance)
    wait_until(lambda: scene.run_jobs() or scene.dials.failures >= 10, 60)
    scene.assert_unharmed()


def test_no_child_at_all_for_longer_than_a_verdict_may_be_unknown(rig, scene):
    scene.dials.fork = ALWAYS
    rig.until(lambda report: report.runner("idle")["verdict"] == "unknown")
    since = time.monotonic()
    while time.monotonic() < since + 2:
        assert scene.busy.begin_job().admit().finish()
        assert rig.status().runner("idle")["state"] == "idle"
    rig.cli("hold", "sick", expect=0)
    scene.assert_unharmed()
    assert rig.status().runner("sick")["held"]


def test_job_lives_on_while_the_daemon_can_open_nothing(rig, scene):
    job = scene.busy.begin_job().admit()
    helper = job.spawn(detached=True)
    scene.dials.open = ALWAYS
    wait_until(lambda: scene.dials.failures > 1000, 120)
    scene.assert_unharmed()
    assert is_alive(helper) and rig.history("--type", "job")["records"] == []


def test_lack_of_descriptors_is_never_taken_for_a_fault(rig, scene):
    holder = scene.busy.begin_job().admit().spawn()
    rig.node.gpus[1].hold(holder, 100 << 30)
    scene.dials.open = ALWAYS // 100
    causes = set()

    def enough_have_failed():
        causes.update((finding["check"], finding["message"]) for finding in rig.status()["findings"]
                      if finding["status"] in ("fail", "unknown") and not finding.get("latched"))
        return scene.dials.failures > 400
    wait_until(enough_have_failed, 120)
    assert causes and [cause for cause in causes if "Too many open files" not in cause[1]] == []
    scene.assert_unharmed()


def test_started_hook_runs_the_slow_probes_that_could_not_run(rig, node):
    rig.configure("[daemon]\ninterval = 1h")
    dials, runner = strain.attach(rig), rig.add_runner().start()
    rig.start_daemon()
    job = runner.begin_job().admit()
    node.gpus[1].set_ras(ue=1)
    dials.fork = ALWAYS
    job.finish()
    dials.fork = 0
    result = runner.begin_job().started()
    assert result.status == 1 and "uncorrectable" in result.output


def test_neighbours_latch_withdraws_nobody_when_the_daemon_restarts(rig, scene):
    for _ in range(10):
        rig.restart_daemon()
    scene.assert_unharmed()
    assert "runner idle is unhealthy" not in rig.log.read_text()


@pytest.mark.parametrize("held", ["socket", "lock"])
def test_newborn_child_of_the_last_daemon_keeps_no_new_one_from_starting(rig, node, held):
    dials = strain.attach(rig)
    dials.birth_usec = 400_000
    rig.launch_daemon()
    wait_until(lambda: len(rig.daemon_children()) > 1)
    rig.kill_daemon()
    dials.birth_usec = 0
    if held == "lock":
        rig.socket.unlink()
    rig.start_daemon()
    rig.until_verdict("healthy")


@pytest.mark.root
def test_listener_that_starts_while_its_files_are_first_read_gets_no_neighbours_latch(rig, scene):
    rig.stop_daemon()
    late = rig.add_runner("late", ROCR_VISIBLE_DEVICES="3", RUNNER_HEALTH_DISK_FAIL_BELOW="none")
    flag = rig.hang_reads(late.directory / ".runner")
    flag.touch()
    rig.launch_daemon()
    wait_until(lambda: flag.read_text() and rig.answers())
    late.start()
    rig.until_state("late", "idle")
    flag.unlink()
    rig.until(lambda report: report.runner("late")["verdict"] == "healthy" and
              "ROCR_VISIBLE_DEVICES=3" in str(report.findings("gpu.visibility")))
    assert "late is unhealthy" not in rig.log.read_text() and late.state() == "S"


def test_restarts_while_files_fail_to_open(rig, scene):
    scene.dials.open = ALWAYS // 20
    for _ in range(30):
        rig.kill_daemon()
        rig.launch_daemon()
        wait_until(lambda: scene.keep_daemon_up() or rig.answers())
    scene.assert_unharmed()


@pytest.mark.root
def test_runner_keeps_its_render_nodes_while_no_child_starts(rig, node):
    rig.replace_files(**{"/etc/podinfo/gha-render-devices": "--device /dev/dri/renderD128"})
    dials, runner = strain.attach(rig), rig.add_runner().start(prefix=rig.prefix)
    node.gpus[1].set_ras(ue=1)
    rig.start_daemon()
    wait_until(lambda: saved_latches(rig))
    dials.fork = ALWAYS
    rig.until(lambda report: report.verdicts() == {"a": "unknown"})
    assert runner.begin_job().started().status == 0


def test_gate_passes_when_no_child_has_ever_started(rig, node):
    strain.attach(rig).fork = ALWAYS
    rig.add_runner()
    rig.start_daemon()
    rig.cli("wait", "a", expect=0)


def test_clock_steps(scene):
    def step():
        scene.dials.clock_sec = scene.dice.choice((-1, 1)) * scene.dice.choice((1, 3600, 10**8))
    scene.run_jobs(step)
    scene.assert_unharmed()


def test_loaded_cpu(rig, scene):
    cpu = {min(os.sched_getaffinity(0))}
    for process in rig.daemon, *(rig.spawn("sh", "-c", "while :; do :; done") for _ in range(4)):
        os.sched_setaffinity(process.pid, cpu)
    scene.run_jobs()
    scene.assert_unharmed()


def test_rounds_that_outlast_the_interval_starve_neither_socket_nor_signals(rig, scene):
    scene.dials.fork_usec = 60_000
    for _ in range(5):
        rig.cli("status", expect=1)
    assert scene.busy.begin_job().admit()
    rig.stop_daemon()


@pytest.mark.parametrize("victim", ["daemon", "children"])
def test_sigkill_at_random_moments(rig, scene, victim):
    def kill():
        time.sleep(scene.dice.uniform(0, 0.02))
        if victim == "daemon":
            rig.daemon.kill()
            rig.daemon.wait()
            return
        # Stopped, it reaps none, so no pid can have been reused.
        rig.daemon.send_signal(signal.SIGSTOP)
        for pid in rig.daemon_children():
            os.kill(pid, signal.SIGKILL)
            killed.append(pid)
        rig.daemon.send_signal(signal.SIGCONT)
    killed = []
    scene.run_jobs(kill)
    assert victim == "daemon" or killed
    scene.assert_unharmed()


def test_short_soak(rig, node):
    result = soak.run(rig, calls=240, calls_per_job=20)
    assert result.refused > 0 and result.passed > 0
