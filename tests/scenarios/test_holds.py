"""An operator's word: holds, and the commands that must not undo a latch or a hold on the side."""

import json

import pytest

from sim.node import GIB, MIB
from sim.runner import is_alive
from support.waiting import wait_until

BOOT_ID = "/proc/sys/kernel/random/boot_id"
MODES = pytest.mark.parametrize("mode", ["observe", "warn", "enforce"])


def latches(report):
    return [finding["check"] for finding in report["findings"] if finding["latched"]]


def until_latched(rig):
    return latches(rig.until(latches))


@MODES
def test_hold_waits_for_the_job_and_then_stops_the_listener(rig, node, mode):
    rig.configure(f"[daemon]\nmode = {mode}")
    runner = rig.add_runner().start()
    rig.start_daemon()
    job = runner.begin_job().admit()
    assert "the job on a" in rig.cli("hold", "--timeout", "0", expect=1).stderr
    assert "waits for the job on a" in rig.cli("status").stdout
    job.finish()
    rig.cli("hold", expect=0)
    assert runner.listener.poll() is not None
    assert "no GPU is touched" in rig.status().finding("gpu.driver")["message"]


@MODES
@pytest.mark.parametrize("what", ["node", "runner", "gpu"])
def test_hold_refuses_jobs_where_listeners_are_left_running(rig, node, mode, what):
    subject = {"node": [], "runner": ["a"], "gpu": ["--gpu", node.gpus[0].address]}[what]
    rig.configure(f"[daemon]\nmode = {mode}")
    rig.leave_listeners_running()
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="0").start()
    rig.start_daemon()
    job = runner.begin_job().admit()
    rig.cli("hold", *subject, "--timeout", "0", expect=1)
    assert job.step('bash -e "$ACTIONS_RUNNER_HOOK_JOB_STARTED"').status == 0
    job.finish()
    rig.cli("hold", *subject, expect=0)
    job = runner.begin_job()
    output = job.started().output
    assert "held for maintenance" in output and "at fault" not in output
    job.finish()
    rig.stop_daemon()
    result = runner.begin_job().started()
    assert result.status == 1 and "out of service" in result.output
    assert "at fault" not in result.output


@pytest.mark.parametrize("options, why", [
    ({"section": None}, "it is not enrolled"),
    ({"ACTIONS_RUNNER_HOOK_JOB_STARTED": None}, "does not call our hook")])
def test_hold_fails_while_a_runner_could_still_take_a_job(rig, node, options, why):
    rig.leave_listeners_running()
    rig.add_runner("a", ROCR_VISIBLE_DEVICES="0").start()
    rig.start_daemon()
    other = rig.add_runner("b", ROCR_VISIBLE_DEVICES="1", **options).start()
    rig.reload()
    assert why in rig.cli("hold", expect=1).stderr and rig.status()["held"]
    rig.cli("hold", "--gpu", node.gpus[0].address, expect=0)
    other.stop()
    rig.cli("hold", expect=0)


def test_hold_of_a_gpu_waits_for_a_job_that_has_strayed_onto_it(rig, node):
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="0").start()
    rig.start_daemon()
    job, held = runner.begin_job().admit(), node.gpus[1]
    rig.occupy(held, job.spawn(), GIB)
    said = rig.cli("hold", "--gpu", held.address, "--timeout", "0", expect=1).stderr
    assert f"the job that uses {held.address}" in said
    job.finish()
    rig.cli("hold", "--gpu", held.address, expect=0)


def test_job_that_was_on_its_way_is_still_checked_when_the_node_is_held(rig, node):
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="0").start()
    rig.start_daemon()
    job = runner.begin_job()
    rig.cli("hold", "--timeout", "0", expect=1)
    node.gpus[0].leak(100 * GIB)
    result = job.started()
    assert result.status == 1 and "gpu.memory" in result.output


@pytest.mark.parametrize("has_daemon", [True, False])
def test_enroll_brings_no_sick_runner_back(rig, node, has_daemon):
    rig.add_runner("a", ROCR_VISIBLE_DEVICES="0").start()
    new = rig.add_runner("b", section=None, ROCR_VISIBLE_DEVICES="1")
    rig.start_daemon()
    node.gpus[0].set_ras(ue=1)
    rig.until_state("a", "withdrawn")
    if not has_daemon:
        rig.stop_daemon()
    said = rig.cli("enroll", new.directory, "--mode", "observe", expect=1).stderr
    assert "`runner-health mode observe`" in said
    assert rig.cli("mode", expect=0).stdout == "enforce\n"
    rig.cli("enroll", new.directory, expect=0)


def test_enroll_may_leave_enforce_mode_while_all_are_healthy(rig, node):
    runner = rig.add_runner()
    rig.start_daemon()
    rig.until_verdict("healthy")
    rig.cli("enroll", runner.directory, "--mode", "warn", expect=0)
    assert rig.status()["mode"] == "warn"


def test_accepting_gpus_forgives_no_other_latch(rig, node):
    rig.start_daemon()
    node.gpus[0].set_ras(ue=3)
    node.gpus[7].unplug()
    rig.until(lambda report: sorted(latches(report)) == ["gpu.inventory", "gpu.ras"])
    assert "Cleared 1 latch" in rig.cli("clear", "--accept", expect=0).stdout
    assert latches(rig.status()) == ["gpu.ras"]


@pytest.mark.root
@pytest.mark.parametrize("is_hardware", [False, True])
def test_fault_that_returns_after_a_reboot_needs_clear_only_if_it_is_the_hardwares(
        rig, node, is_hardware):
    def set_fault(on):
        if is_hardware:
            node.gpus[0].set_ras(ue=int(on))
        else:
            node.gpus[0].leak(28 * GIB * on)

    rig.configure("[daemon]\nlatch_after = 1s")
    rig.start_daemon()
    for boot, is_cured in ("second", True), ("third", not is_hardware):
        set_fault(True)
        until_latched(rig)
        rig.stop_daemon()
        set_fault(False)
        rig.replace_files(**{BOOT_ID: f"{boot}\n"})
        rig.start_daemon()
        rig.cli("release", expect=int(not is_cured))


@pytest.mark.parametrize("spelling", ["_work/", "./_work", "{}//_work/", "bin/../_work"])
def test_holds_and_cleanup_work_however_the_workspace_is_spelled(rig, node, spelling):
    engine = rig.add_engine()
    runner = rig.add_runner(DOCKER_HOST=engine.host)
    (runner.directory / ".runner").write_text(
        json.dumps({"agentName": "a", "workFolder": spelling.format(runner.directory)}))
    runner.start()
    rig.start_daemon()
    assert rig.status().findings("disk.space", "ok", f"{runner.directory}/_work")
    job, server = runner.begin_job().admit(), rig.spawn("sleep", "600")
    engine.add_container("server", mount=f"{runner.directory}/./_work/project/", process=server)
    job.finish()
    assert engine.names() == []
    wait_until(lambda: not is_alive(server.pid))

    rig.cli("hold", expect=0)
    rig.stop_daemon()
    runner.stop()
    assert runner.start().begin_job().started().status == 1


def test_state_keeps_nothing_of_runners_that_have_gone(rig, node):
    runner = rig.add_runner(section=None, ROCR_VISIBLE_DEVICES="0")
    rig.start_daemon()
    for number in range(4):
        (runner.directory / ".runner").write_text(json.dumps({"agentName": f"ephemeral-{number}"}))
        runner.start().begin_job().admit().finish()
        runner.stop()
        rig.until(lambda report: not report["runners"])
    rig.stop_daemon()
    state = (rig.state_dir / "state.json").read_text()
    assert not any(f"ephemeral-{number}" in state for number in range(3))


@pytest.mark.parametrize("key, entries", [
    ("ledger", {f"gpu.visibility gone-{number} list": {"text": "x" * 900, "outlives_boot": True}
                for number in range(20000)}),
    ("image_uses", {"unix:///gone": {f"sha256:{number:0900}": 1 for number in range(20000)}})],
    ids=["runners", "images"])
def test_state_that_has_grown_past_the_limit_keeps_its_holds_and_is_written_smaller(
        rig, node, key, entries):
    rig.start_daemon()
    rig.cli("hold", expect=0)
    rig.stop_daemon()
    path = rig.state_dir / "state.json"
    grown = json.dumps({**json.loads(path.read_text()), key: entries})
    for each in path, path.with_name(".state.json.spare"):
        each.write_text(grown)
    assert len(grown) > 16 * MIB and rig.start_daemon()["held"]
    wait_until(lambda: path.stat().st_size < MIB)
    report = rig.restart_daemon()
    assert (report["held"], report["problems"]) == (True, [])


def test_accepting_gpus_does_not_forgive_one_that_keeps_leaving_the_bus(rig, node):
    rig.start_daemon()
    for boot in "2", "3":
        node.gpus[7].set_on_bus(False)
        until_latched(rig)
        rig.stop_daemon()
        node.gpus[7].set_on_bus(True)
        rig.replace_files(**{BOOT_ID: boot + "\n"})
        rig.start_daemon()
        if boot == "2":
            rig.until_verdict("healthy")
    rig.cli("clear", "--accept")
    assert latches(rig.status()) == ["gpu.inventory"]
    rig.cli("clear", expect=0)


def test_hold_waits_for_a_refused_job_since_its_last_steps_still_run(rig, node):
    rig.leave_listeners_running()
    runner = rig.add_runner().start()
    rig.start_daemon()
    rig.cli("hold", expect=0)
    job = runner.begin_job()
    assert job.started().status == 1
    assert "the job on" in rig.cli("hold", "--timeout", "1s", expect=1).stderr
    job.finish()
    rig.cli("hold", expect=0)


def test_hold_on_a_gpu_waits_for_a_job_that_uses_it_from_outside_its_process_tree(rig, node):
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="0").start()
    rig.start_daemon()
    runner.begin_job().admit()
    rig.occupy(node.gpus[1], rig.spawn("sleep", "600").pid, GIB)
    result = rig.cli("hold", "--gpu", node.gpus[1].address, "--timeout", "1s", expect=1)
    assert f"the job that uses {node.gpus[1].address}" in result.stderr


def test_hold_fails_beside_an_ephemeral_runner_that_is_not_enrolled_and_between_jobs(rig, node):
    runner = rig.add_runner(section="ephemeral = yes\nenrolled = no").start()
    rig.start_daemon()
    runner.stop()
    rig.until(lambda report: not report["runners"][0]["listener_pid"])
    assert "not enrolled" in rig.cli("hold", expect=1).stderr
