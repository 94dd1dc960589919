"""`runner-health repair` and `[recovery] steps`. No test here can reboot the machine, since a
daemon with a sysroot never asks for that."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sim.debugfs import Debugfs
from sim.node import GIB, put
from support import rocr
from support.waiting import wait_until

HANG = "Queue preemption failed for queue with doorbell_id: 80004000"


@pytest.fixture
def node(rig):
    rig.configure("[local]\nquiet_time = 100ms\n[recovery]\nsettle = 100ms")
    return rig.simulate(count=2)


@pytest.fixture
def debugfs(rig, node):
    return Debugfs(rig)


def hang(rig, *lines):
    rig.node.gpus[0].log(HANG, *lines)
    return rig.until_finding("gpu.kernel", "fail")


def begin_repair(rig, *arguments):
    return rig.spawn(*rig.command("repair", *arguments), env=rig.environment, text=True,
                     stdout=subprocess.PIPE)


def until_recovery(rig, key, words):
    return rig.until(lambda report: words in ((report["recovery"] or {}).get(key) or ""))


def events(rig, count):
    return [(record["step"], record["event"])
            for record in rig.until_records("--type", "recovery", count=count)]


def test_one_reset_cures_a_hang_once_the_neighbours_job_has_finished(rig, node, debugfs):
    _, busy = (rig.add_runner(name, ROCR_VISIBLE_DEVICES=index).start()
               for index, name in enumerate("ab"))
    rig.start_daemon()
    job = busy.begin_job().admit()
    node.gpus[1].hold(rig.spawn("sleep", "600").pid, 0)  # A monitor, with no queue and no VRAM.
    assert "`runner-health repair` drains" in hang(rig, "GPU recovery disabled.")["advice"]
    plan = rig.cli("repair", "--dry-run", expect=1).stdout
    assert f"reset {node.gpus[0].address} {node.gpus[1].address}, once" in plan
    assert rig.status()["recovery"] is None

    repair = begin_repair(rig)
    until_recovery(rig, "state", "draining")
    rig.restart_daemon()
    until_recovery(rig, "state", "draining")
    assert debugfs.reads == [] and busy.state() != "Z"
    job.finish()
    rig.until(lambda report: debugfs.reads and report["verdict"] == "healthy")
    for name in "ab":
        rig.cli("wait", name, expect=0)
    assert events(rig, 2) == [("reset", "begins"), ("reset", "succeeded")]
    output = repair.communicate(timeout=30)[0]
    assert repair.returncode == 0 and "The evidence is in" in output, output
    assert len(debugfs.reads) == 1


def test_settings_are_restored_with_no_drain(rig, node, debugfs):
    levels = [gpu.pci / "power_dpm_force_performance_level" for gpu in node.gpus]
    for level in levels:
        level.write_text("high\n")
    runner = rig.add_runner().start()
    rig.start_daemon()
    assert "restore the performance level" in rig.cli("repair", "--dry-run", expect=0).stdout
    assert "Restored the" in rig.cli("repair", "--gpu", node.gpus[1].address, expect=0).stdout
    assert [level.read_text()[:4] for level in levels] == ["high", "auto"]
    assert debugfs.reads == [] and runner.state() != "Z"


def test_strangers_process_is_named_and_left_alone_and_the_drain_ends(rig, node, debugfs):
    rig.configure("timeout = 500ms")
    stranger = rig.spawn("sleep", "600")
    node.gpus[1].hold(stranger.pid, GIB // 8)
    rig.start_daemon()
    hang(rig)
    output = rig.cli("repair", expect=1).stdout
    assert f"wait for pid {stranger.pid} (sleep)" in output
    assert "stops, since a process still uses a GPU" in output
    assert debugfs.reads == [] and stranger.poll() is None and rig.status()["recovery"] is None


def test_interrupted_command_resets_nothing_and_gives_the_node_back(rig, node, debugfs):
    busy = rig.add_runner(ROCR_VISIBLE_DEVICES=1).start()
    rig.start_daemon()
    job = busy.begin_job().admit()
    hang(rig)
    repair = begin_repair(rig)
    until_recovery(rig, "state", "draining")
    repair.send_signal(signal.SIGTERM)
    repair.wait()
    job.finish()
    rig.until(lambda report: report["recovery"] is None)
    rig.cli("wait", "a", expect=0)
    assert debugfs.reads == []


def test_job_that_begins_just_before_the_reset_meets_the_drains_deadline(rig, node, debugfs):
    rig.configure("drain_timeout = 2s")
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES=1)
    rig.start_daemon()
    hang(rig)
    # No reset begins until the caller asks again.
    _, repair = rig.request("POST", "/v1/repair", {})
    until_recovery(rig, "state", "saving")
    runner.start().begin_job()
    rig.until_state("a", "busy")

    def follow():
        return rig.request("POST", "/v1/repair", {"id": repair["id"]})[1]
    wait_until(lambda: follow()["done"], 8, follow)
    assert "a runner is still at work after" in follow()["lines"][-1] and debugfs.reads == []


def test_held_node_and_uncorrectable_error_get_no_reset(rig, node, debugfs):
    rig.start_daemon()
    hang(rig)
    rig.cli("hold", expect=0)
    assert "has placed a hold" in rig.cli("repair", expect=1).stdout
    rig.cli("release")

    node.gpus[1].set_ras(ue=1)
    assert "repair --reboot" in rig.until_finding("gpu.ras", "fail")["advice"]
    output = rig.cli("repair", "--reboot", expect=1).stdout
    assert "A reset cannot cure this" in output and "by hand, since the GPUs below" in output
    assert debugfs.reads == [] and rig.status().finding("gpu.ras", "fail")["latched"]


def test_without_debugfs_nothing_is_drained(rig, node):
    rig.start_daemon()
    hang(rig)
    output = rig.cli("repair", expect=1).stdout
    assert "sees no amdgpu_gpu_recover" in output and "Draining" not in output


@pytest.mark.parametrize("ending", ["GPU reset(1) failed", None, "never"])
def test_reset_that_does_not_work_leaves_the_node_out(rig, node, debugfs, ending):
    rig.configure("steps = reset\nattempts = 5\ntimeout = 1s")
    debugfs.ending = ending
    if ending == "never":
        debugfs.may_end.clear()
    rig.add_runner(ROCR_VISIBLE_DEVICES=1).start()
    rig.start_daemon()
    hang(rig, "GPU recovery disabled.")
    assert events(rig, 3)[:2] == [("reset", "begins"), ("reset", "failed")]

    rig.restart_daemon()
    rig.until(lambda report: report.runner("a")["verdict"] == "unhealthy" and any(
        f["latched"] and "has not worked" in f["message"] for f in report["findings"]))
    assert "runner_health_latched 1" in rig.metrics()
    assert any(b"before a reset" in path.read_bytes()
               for path in (rig.state_dir / "evidence").iterdir())
    assert "Next step: a reboot" in rig.cli("repair", expect=1).stdout
    assert len(debugfs.reads) == 1 and rig.status().runner("a")["state"] == "withdrawn"


def test_unattended_reset_needs_no_latch_outlives_a_restart_and_is_capped(rig, node, debugfs):
    rig.configure("steps = reset, reboot\n[daemon]\nlatch_after = 500ms")
    debugfs.may_end.clear()
    rig.start_daemon()
    assert not hang(rig)["latched"]
    wait_until(lambda: debugfs.reads)
    rig.kill_daemon()
    assert json.loads((rig.state_dir / "state.json").read_text())["recovery"]["attempts"] == 1
    rig.start_daemon()
    debugfs.may_end.set()
    assert events(rig, 2) == [("reset", "begins"), ("reset", "succeeded")]
    rig.until(lambda report: report["recovery"]["state"] == "idle"
              and report["verdict"] == "healthy")

    hang(rig)
    until_recovery(rig, "obstacle", "attempts are used up")
    assert len(debugfs.reads) == 1


def test_no_runner_starts_under_a_reset_though_the_mode_is_changed(rig, node, debugfs):
    rig.configure("steps = reset")
    debugfs.may_end.clear()
    rig.add_runner(ROCR_VISIBLE_DEVICES=1).start()
    rig.start_daemon()
    hang(rig, "GPU recovery disabled.")
    wait_until(lambda: debugfs.reads)
    rig.configure("[daemon]\nmode = warn")
    rig.reload()
    rig.cli("wait", "a", "--timeout", "500ms", expect=1)
    debugfs.may_end.set()
    rig.cli("wait", "a", expect=0)


def test_virtual_function_is_not_reset(rig):
    rig.simulate("mi300x-vf", count=2)
    debugfs = Debugfs(rig)
    rig.start_daemon()
    hang(rig)
    output = rig.cli("repair", expect=1).stdout
    assert "virtual function" in output and "Next step: a reboot" in output
    assert debugfs.reads == []


@pytest.mark.rocr
@pytest.mark.parametrize("computes", [True, False])
def test_runner_returns_from_a_reset_only_if_its_gpu_passes_the_deep_test(rig, node, debugfs,
                                                                          computes):
    driver = rocr.install(rig)
    rig.add_runner(ROCR_VISIBLE_DEVICES=0).start()
    rig.start_daemon()
    rocr.run_test(rig, expect=0)
    hang(rig, "GPU recovery disabled.")
    n_sessions = len(driver.sessions)
    if not computes:
        driver.faults[0] = "wrong"
    output = rig.cli("repair", expect=0 if computes else 1).stdout
    assert len(debugfs.reads) == 1 and len(driver.sessions) > n_sessions, output
    rig.cli("wait", "a", "--timeout", "10s" if computes else "200ms", expect=0 if computes else 1)
    if computes:
        assert any(session.copies for session in driver.sessions[n_sessions:])
    else:
        assert "Not cured: gpu.compute" in output


def test_unknown_step_is_refused(rig, node):
    rig.configure("steps = reset, reload")
    assert "reset, reboot, or both" in rig.cli("config", "--check", expect=2).stderr


def test_command_that_an_earlier_release_was_running_counts_as_failed(rig, node):
    rig.configure("command = true")
    rig.start_daemon()
    rig.stop_daemon()
    path = rig.state_dir / "state.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "recovery": {
        "running": True, "under_way": True, "succeeded": False, "attempts": 1,
        "attempted_usec": 2**62}}))
    assert rig.start_daemon()["recovery"]["attempts"] == 1
    assert events(rig, 1) == [("command", "failed")]


def test_teardown_that_frees_vram_is_not_reset_until_it_stalls(rig, node, debugfs):
    rig.configure("steps = reset\n[daemon]\nlatch_after = 2s")
    gpu = node.gpus[0]
    gpu.leak(size := 100 * GIB)
    gpu.log(HANG)
    rig.start_daemon()
    for _ in range(16):  # Each takes a round, so together they outlast latch_after.
        gpu.leak(size := size - GIB)
        rig.until(lambda report: any(f"{size // GIB} GiB of" in finding["message"]
                                     for finding in report.findings("gpu.memory")))
    assert debugfs.reads == []
    wait_until(lambda: debugfs.reads)


@pytest.mark.root
def test_stranger_that_waits_outside_the_driver_is_not_stuck(rig, node, debugfs):
    """A parent is in state D until its child has opened the pipe, as it would be for a disk."""
    rig.configure("timeout = 500ms")
    os.mkfifo(pipe := rig.folder / "slow-disk")
    stranger = rig.spawn(sys.executable, "-c", "import os; os.posix_spawn('/bin/true', ['true'], "
                         f"{{}}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, '{pipe}', 0, 0)])")
    rig.cleanups.callback(lambda: os.close(os.open(pipe, os.O_RDWR)))
    wait_until(lambda: Path(f"/proc/{stranger.pid}/task/{stranger.pid}/children").read_text())
    node.gpus[1].hold(stranger.pid, GIB // 8)
    rig.start_daemon()
    hang(rig)
    output = rig.cli("repair").stdout
    assert debugfs.reads == [] and f"wait for pid {stranger.pid}" in output


@pytest.mark.parametrize("is_attended", [False, True])
def test_reset_undoes_no_setting_of_the_operators(rig, node, debugfs, is_attended):
    level, cap = (node.gpus[1].pci / "power_dpm_force_performance_level",
                  node.gpus[1].hwmon / "power1_cap")
    put(level, "low")
    put(cap, 400000000)
    rig.configure("" if is_attended else "steps = reset")
    rig.start_daemon()
    hang(rig, "GPU recovery disabled.")
    if is_attended:
        rig.cli("repair", "--gpu", node.gpus[0].address, expect=0)
    rig.until(lambda report: debugfs.reads and report["verdict"] == "healthy"
              and (report["recovery"] or {"state": "idle"})["state"] == "idle")
    assert (level.read_text().strip(), int(cap.read_text())) == ("low", 400000000)


def test_hold_at_the_last_moment_stops_the_reset_and_spends_nothing(rig, node, debugfs):
    """A reset waits until its record is written, and a pipe in the history's place delays that."""
    rig.configure("steps = reset")
    rig.start_daemon()
    os.mkfifo(history := rig.state_dir / "history.jsonl")
    hang(rig, "GPU recovery disabled.")
    until_recovery(rig, "state", "running")
    rig.cli("hold", expect=0)
    pipe = os.open(history, os.O_RDWR)
    history.unlink()
    os.close(pipe)
    assert until_recovery(rig, "state", "idle")["recovery"]["attempts"] == 0
    assert debugfs.reads == []
    rig.cli("release")
    wait_until(lambda: debugfs.reads)


@pytest.mark.root
def test_drain_ends_if_the_state_cannot_be_saved(rig, node, debugfs):
    rig.configure("steps = reset\ntimeout = 500ms")
    rig.mount_tmpfs(rig.state_dir, "ro")
    rig.add_runner(ROCR_VISIBLE_DEVICES=1).start()
    rig.start_daemon()
    hang(rig, "GPU recovery disabled.")
    until_recovery(rig, "obstacle", "work for an hour")
    rig.cli("wait", "a", expect=0)
    assert debugfs.reads == [] and "stops, since the state cannot be saved" in rig.log.read_text()


@pytest.mark.root
def test_process_that_outlives_sigkill_does_not_block_the_reset(rig, node, debugfs):
    (path := rig.folder / "wedged").write_text("x")
    rig.hang_reads(path)
    node.gpus[0].hold(rig.spawn_stuck(path).pid, GIB // 8)
    rig.configure("steps = reset")
    rig.start_daemon()
    hang(rig, "GPU recovery disabled.")
    wait_until(lambda: debugfs.reads, 60)


def test_repair_is_advised_on_a_node_with_pods_too(rig, node):
    rig.configure("[kubernetes]\npods = yes")
    node.gpus[0].set_ras(ue=1)
    assert "repair --reboot" in rig.check().finding("gpu.ras", "fail")["advice"]
