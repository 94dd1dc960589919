"""The operator's recovery command."""

import json

import pytest

from support.waiting import wait_until


@pytest.fixture
def runs(rig, node):
    """Each run leaves a copy of the state, and a line with its variables."""
    path = rig.folder / "runs"
    path.touch()
    (rig.folder / "reset").write_text(
        f'cp {rig.state_dir}/state.json {rig.folder}/seen.json\n'
        f'echo "$RUNNER_HEALTH_CHECK $RUNNER_HEALTH_GPUS" >>{path}\n. {rig.folder}/effect\n')
    (rig.folder / "effect").touch()
    rig.configure("[local]\nquiet_time = 100ms\n"
                  f"[recovery]\ncommand = sh {rig.folder}/reset\nsettle = 100ms")
    return lambda: path.read_text().splitlines()


def until_obstacle(rig, words):
    rig.until(lambda report: words in (report["recovery"]["obstacle"] or ""))


def test_resetting_one_gpu_resets_them_all(rig, node, runs):
    sick, busy = (rig.add_runner(name, ROCR_VISIBLE_DEVICES=devices).start()
                  for name, devices in (("a", "0,1"), ("b", "2,3")))
    rig.start_daemon()
    job = busy.begin_job().admit()
    for gpu in node.gpus[:2]:
        gpu.set_ras(ue=1)
    rig.until(lambda report: sum(f["latched"] for f in report.findings("gpu.ras")) == 2)
    until_obstacle(rig, "a runner is still in service")
    assert "does not run: a runner is still in service" in rig.cli("status").stdout

    (rig.folder / "effect").write_text("".join(
        f"printf 'ue: 0\\nce: 0\\n' >{gpu.pci}/ras/umc_err_count\n" for gpu in node.gpus[:2]))
    rig.configure("[recovery]\ndrain = yes")
    rig.reload()
    rig.until(lambda report: report["recovery"]["state"] == "draining"
              and report.runner("a")["state"] == "withdrawn")
    assert runs() == []
    job.finish()
    assert wait_until(runs) == [f"gpu.ras {node.gpus[0].address}"]
    assert sick.state() == busy.state() == "Z"
    assert json.loads((rig.folder / "seen.json").read_text())["recovery"]["attempts"] == 1

    rig.until_verdict("healthy")
    rig.cli("wait", "b", expect=0)
    assert [record["event"] for record in rig.history("--type", "recovery")["records"]] == [
        "begins", "succeeded"]


def test_drain_that_a_job_outlasts_is_given_up_with_an_alert(rig, node, runs):
    rig.configure("drain = yes\ndrain_timeout = 1s")
    busy, _ = (rig.add_runner(name, ROCR_VISIBLE_DEVICES=gpu).start()
               for name, gpu in (("a", 1), ("b", 2)))
    rig.start_daemon()
    job = busy.begin_job().admit()
    node.gpus[0].set_ras(ue=1)
    until_obstacle(rig, "the last drain was given up")
    assert "a runner is still at work after 1" in rig.log.read_text()
    rig.restart_daemon()
    until_obstacle(rig, "the last drain was given up")
    assert "runner_health_drain_given_up 1" in rig.metrics()
    rig.cli("wait", "b", expect=0)
    job.finish()
    assert runs() == []

    rig.cli("clear", expect=0)
    wait_until(lambda: "drain_given_up 1" not in rig.metrics())


@pytest.mark.parametrize("status", [0, 1])
def test_attempts_are_capped_across_restarts_until_clear(rig, node, runs, status):
    rig.configure("attempts = 2")
    (rig.folder / "effect").write_text(f"exit {status}")
    node.gpus[0].set_ras(ue=1)
    rig.start_daemon()
    until_obstacle(rig, "attempts are used up")
    rig.restart_daemon()
    until_obstacle(rig, "attempts are used up")
    assert len(runs()) == 2

    rig.cli("clear", expect=0)
    node.gpus[0].set_ras(ue=2)
    wait_until(lambda: len(runs()) > 2)


def test_restart_of_the_daemon_ends_it_as_a_failed_attempt(rig, node, runs):
    (rig.folder / "effect").write_text("sleep 600")
    node.gpus[0].set_ras(ue=1)
    rig.start_daemon()
    wait_until(runs)
    rig.restart_daemon()
    assert "ended with the daemon" in rig.until_records("--type", "recovery", count=2)[1]["detail"]


def test_passing_fault_does_not_call_for_it(rig, node, runs):
    rig.add_runner().start()
    rig.start_daemon()
    node.gpus[0].render_node().unlink()
    assert rig.until_state("a", "withdrawn")["recovery"] == {
        "state": "idle", "attempts": 0, "obstacle": None, "waiting": None}


@pytest.mark.parametrize("words", ["observe mode", "a hold", "a runner that we may not stop"])
def test_it_does_not_run_past_an_obstacle(rig, node, runs, words):
    rig.configure("drain = yes\n[daemon]\nmode = " + ("observe" if "mode" in words else "enforce"))
    runner = rig.add_runner(section=f"enrolled = {'may not' not in words}").start()
    rig.start_daemon()
    if "hold" in words:
        rig.cli("hold", "a", expect=0)
    node.gpus[0].set_ras(ue=1)
    until_obstacle(rig, words)
    assert runs() == [] and (runner.state() == "Z") == ("hold" in words)


@pytest.mark.root
def test_it_does_not_run_while_the_attempt_cannot_be_saved(rig, node, runs):
    rig.mount_tmpfs(rig.state_dir, "ro")
    node.gpus[0].set_ras(ue=1)
    rig.start_daemon()
    rig.until(lambda report: report["recovery"]["state"] == "saving" and report["problems"])
    assert runs() == []
