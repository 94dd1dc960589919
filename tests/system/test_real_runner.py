"""The unmodified runner with our hooks, against the mock service."""

import os
import re


import pytest

from sim.node import GIB
from support.real_runner import RealRunner
from support.rig import SOURCE

pytestmark = pytest.mark.runner


def add_runner(rig, name="a", **variables):
    runner = RealRunner(rig, name, **variables)
    rig.cli("enroll", runner.directory, expect=0)
    return runner


def titles(result):
    return [note.get("title") for note in result["annotations"]]


def test_job_sees_its_variables_and_is_refused_with_the_annotation_on_a_fault(rig, node):
    runner = add_runner(rig, ROCR_VISIBLE_DEVICES="4,5", RUNNER_GPU_PRODUCT="mine")
    rig.leave_listeners_running()
    rig.start_daemon()
    runner.start()
    script = ('echo "[$RUNNER_GPU_COUNT $RUNNER_GPU_ARCH $RUNNER_GPU_PRODUCT $RUNNER_GPU_FP8 '
              '$RUNNER_ROCM_VERSION]"; echo "$GPU_FLAG"')
    result = runner.run("good", script)
    assert (result["result"], result["annotations"]) == ("succeeded", [])
    log = runner.job_log("good")
    assert "[2 gfx942 mine fnuz 6.4.1]" in log and "0000:a6:00.0  MI300X" in log
    assert "--device=/dev/kfd --device=/dev/dri/renderD160 --device=/dev/dri/renderD168" in log

    node.gpus[5].leak(100 * GIB)
    result = runner.run("refused", "echo the step ran")
    assert result["result"] == "failed" and "Runner node unhealthy" in titles(result)
    assert "0000:85:00.0: 100 GiB" in result["annotations"][0]["message"]
    assert "the step ran" not in runner.job_log("refused")


def test_job_passes_with_the_daemon_dead_or_the_binary_gone(rig, node):
    runner = add_runner(rig).start()
    for name in "no-daemon", "no-binary":
        result = runner.run(name)
        assert (result["result"], titles(result)) == ("succeeded", ["Runner node warning"] * 2)
        (rig.bin / "runner-health-hook").unlink(missing_ok=True)


def test_env_file_is_there_for_a_container_job(rig, node):
    """A stand-in for the docker command: the engine here has no registry to pull from."""
    (rig.folder / "path").mkdir()
    docker = rig.folder / "path/docker"
    docker.write_text(f"""#!/bin/sh
case $1 in
version) echo "'1.44'" ;;
create) while [ "$1" != --env-file ]; do shift; done; cp "$2" {rig.folder}/seen; exit 1 ;;
esac""")
    docker.chmod(0o755)
    runner = add_runner(rig, ROCR_VISIBLE_DEVICES="6")
    rig.start_daemon()
    runner.start(PATH=f"{docker.parent}:{os.defpath}")
    runner.run("job", container={"image": "x",
                                 "options": "--env-file ../../_temp/runner-health.env"})
    assert "ROCR_VISIBLE_DEVICES=6\n" in (rig.folder / "seen").read_text()


def test_earlier_javascript_hook_runs_with_the_runners_own_node(rig, node):
    (rig.folder / "theirs.js").write_text("console.log(process.execPath.length ? 'theirs' : '')")
    (rig.folder / "node-shadow").mkdir()
    (rig.folder / "node-shadow/node").symlink_to("/bin/false")
    runner = add_runner(rig, ACTIONS_RUNNER_HOOK_JOB_STARTED=rig.folder / "theirs.js")
    runner.start(PATH=f"{rig.folder}/node-shadow:{os.defpath}")
    assert runner.run("job")["result"] == "succeeded" and "theirs" in runner.job_log("job")


def test_session_conflict_shows_and_is_no_obstacle_to_a_hold(rig, node):
    runner = add_runner(rig)
    runner.control("set", {"conflict": True})
    rig.start_daemon()
    runner.start_loop().until_event("conflict")
    report = rig.until(lambda report: any(
        "Another session has its name" in finding["advice"]
        for finding in report.findings("runner.service", "warn")), timeout=90)
    assert report.runner("a")["state"] == "connecting"
    rig.cli("hold", "a", expect=0)


def test_worker_that_logs_through_its_paused_listener_reports_its_result(rig, node):
    """Its last act is to log each process that has begun on the host during the job."""
    runner = add_runner(rig, ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT=1)
    rig.start_daemon()
    finish = runner.start_loop().begin_long_job("first")
    runner.queue("second")
    for _ in range(700):
        rig.spawn("sleep", "300")
    rig.cli("hold", "a", "--timeout", "0")
    finish()
    assert runner.result("first")["result"] == "succeeded"
    rig.until_state("a", "withdrawn")
    assert runner.events("acquirejob", "second") == []


def test_manuals_ephemeral_loop_registers_again_after_an_idle_withdrawal(rig, node):
    """Like config.sh, the stand-in for the registration refuses a folder that has one."""
    runner = add_runner(rig, "mi300-a", ephemeral=True)
    script = runner.directory / "register.sh"
    script.write_text(f"#!/bin/sh\n{' '.join(map(str, runner.service))} configure . --ephemeral\n")
    script.chmod(0o755)
    loop, = [text for text in re.findall(r"(?s)```sh\n(.*?)```",
                                         (SOURCE / "docs/runners.md").read_text())
             if "register.sh" in text]
    rig.start_daemon()
    runner.start(loop).until_event("poll")
    rig.cli("hold", "mi300-a", expect=0)
    rig.cli("release", "mi300-a")
    assert [runner.run(name)["result"] for name in ("first", "second")] == ["succeeded"] * 2


class TestLoop:
    @pytest.fixture
    def runner(self, rig, node):
        runner = add_runner(rig, ROCR_VISIBLE_DEVICES="0")
        rig.start_daemon()
        runner.start_loop().until_event("poll")
        return runner

    def test_fault_on_one_runners_gpu_leaves_the_other_working(self, rig, node, runner):
        other = add_runner(rig, "b", ROCR_VISIBLE_DEVICES="1").start_loop()
        node.gpus[0].render_node().unlink()
        rig.until_state("a", "withdrawn")
        assert runner.events("session-deleted")
        runner.queue("waits")
        assert other.run("runs")["result"] == "succeeded"
        assert runner.events("acquirejob") == []

        node.gpus[0].set_device()
        assert runner.result("waits")["result"] == "succeeded"
        assert len(other.events("session")) == 1

    @pytest.mark.parametrize("request_name", ["acquirejob", "renewjob"])
    def test_slow_acquire_is_not_interrupted(self, rig, node, runner, request_name):
        runner.queue("slow", delay={request_name: 6})
        runner.until_event(request_name)
        rig.cli("hold", "a", expect=0)
        assert [job["result"] for job in runner.events("completejob")] == ["succeeded"]

    def test_neither_a_token_refresh_nor_a_closed_connection_is_an_offer(self, rig, node, runner):
        runner.control("set", {"token_seconds": 1})
        rig.cli("restart", "a", expect=0)
        runner.run("job")
        tokens = len(runner.events("token"))
        runner.control("set", {"token_seconds": 3000, "poll_seconds": 1})
        runner.until_event("token", count=tokens + 1)
        # An answer to a poll that it has not read yet could be an offer.
        runner.control("set", {"poll_seconds": 50})
        rig.cli("hold", "a", "--timeout", "30s", expect=0)
        assert len(runner.events("session-deleted")) == 2

    def test_completed_hook_from_a_step_harms_nothing(self, rig, node, runner):
        began, end = runner.directory / "began", runner.directory / "end"
        runner.queue("job", f"touch {began}; until [ -e {end} ]; do sleep 0.05; done",
                     'bash -e "$ACTIONS_RUNNER_HOOK_JOB_COMPLETED"',
                     'curl -s --unix-socket "$RUNNER_HEALTH_SOCKET" -d {} '
                     "http://localhost/v1/jobs/completed", "echo the last step")
        runner.queue("next")
        rig.until(lambda _: began.exists(), 60)
        node.gpus[0].render_node().unlink()
        rig.until_verdict("unhealthy")
        end.touch()
        assert runner.result("job")["result"] == "succeeded"
        rig.until_state("a", "withdrawn")
        assert runner.events("acquirejob", "next") == []
