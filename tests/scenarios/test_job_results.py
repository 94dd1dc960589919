"""A job's result, from a worker's log that the job can forge, replace or remove."""

import json
import os
import shutil
import subprocess

import pytest

from sim.runner import Runner
from sim.worker_log import COMMIT, CONTEXT_KEYS, WorkerLog, line
from support.pod import Pod
from support.waiting import wait_until


@pytest.fixture
def runner(rig, node):
    runner = rig.add_runner().start()
    rig.start_daemon()
    return runner


def results(rig, count):
    return [(record["result"], (record["failed_step"] or {}).get("name"))
            for record in rig.until_records("--type", "job", count=count)]


def test_each_job_has_its_own_result_in_its_log_and_its_record(rig, runner):
    job = runner.begin_job().admit().succeed("Build").begin_step("Tests", ago=30)
    job.log.roll_over()
    job.fail(exit_code=134).fail("Upload")
    assert 'result: failed in step "Tests" with exit code 134' in job.finish()
    assert "result: succeeded" in runner.begin_job().admit().succeed().finish()
    assert "result:" not in runner.begin_job().admit().finish()
    runner.begin_job().admit().cancel().finish()

    assert results(rig, 4) == [("failed", "Tests"), ("succeeded", None), ("unknown", None),
                               ("cancelled", None)]
    record = rig.history("--type", "job")["records"][0]
    assert (record["commit"], record["event"], record["outcome"]) == (COMMIT, "push", "clean")
    assert record["failed_step"]["started"] < record["started"] <= record["failed_step"]["ended"]


def test_record_has_what_the_log_says_after_the_completed_hook(rig, runner):
    job = runner.begin_job().admit().succeed()
    assert "result: succeeded" in job.completed().output
    job.cancel("Complete runner").end()

    # The worker is killed, after steps that all passed.
    runner.begin_job().admit().succeed().begin_step("Complete runner").end()
    assert results(rig, 2) == [("cancelled", None), ("unknown", None)]

    job = runner.begin_job().admit().fail()
    job.completed()
    shutil.rmtree(runner.directory / "_diag")
    job.end()
    assert results(rig, 3)[2] == ("failed", "Run tests")


def test_jobs_that_end_without_a_daemon_have_their_results(rig, runner):
    job = runner.begin_job().admit().fail()
    wait_until(lambda: "example/project" in (rig.state_dir / "state.json").read_text())
    rig.stop_daemon()
    job.end()
    runner.begin_job().succeed().end()
    rig.start_daemon()
    assert results(rig, 1) == [("failed", "Run tests")]


def test_job_that_calls_no_hook_is_seen_between_rounds(rig, node):
    rig.configure("[daemon]\ninterval = 60s")
    runner = rig.add_runner().start()
    rig.start_daemon()
    for count in 1, 2:
        job = runner.begin_job().fail_in_set_up()
        rig.until(lambda report: report.runner("a")["state"] == "busy", timeout=20)
        job.end()
        assert results(rig, count)[-1] == ("failed", "Set up job")
    record = rig.history("--type", "job")["records"][-1]
    assert (record["hook_missed"], record["commit"], record["run_id"]) == (True, COMMIT, "102")


def test_log_that_is_no_plain_file_or_has_other_words_gives_no_result(rig, runner):
    def fifo(path):
        path.unlink()
        os.mkfifo(path)

    def link(path):
        path.symlink_to(path.rename(path.with_name("elsewhere")))

    def reworded(path):
        path.write_text(path.read_text().replace("'Failed'", "'Broken'"))

    def huge(path):
        os.truncate(path, 1 << 40)

    for spoil in fifo, link, reworded, huge:
        job = runner.begin_job().admit().fail().begin_step("Spoil the log")
        spoil(job.log.path)
        assert "result:" not in job.finish()
    assert results(rig, 4) == [("unknown", None)] * 4


def test_steps_name_is_cut_and_stays_text(rig, runner):
    words = line("StepsRunner", "Current state: job state = ''").strip()
    output = runner.begin_job().admit().fail(f"##[error]\r::error::\x1b\udcff{words}"
                                             + "é" * 9000).finish()
    assert words in output and not any(text in output for text in ("##[", "\r", "\x1b"))
    (result, name), = results(rig, 1)
    assert result == "failed" and len(name) <= 200


@pytest.mark.root
def test_log_is_read_as_its_user_and_others_learn_only_the_result(rig, node):
    runner = rig.add_runner(uid=4200).start()
    rig.start_daemon()
    runner.begin_job(GITHUB_EVENT_NAME="unannounced").admit().fail("unannounced").finish()
    assert results(rig, 1) == [("failed", "unannounced")]
    job = runner.begin_job().admit().fail()
    os.chown(job.log.path, 0, 0)
    job.log.path.chmod(0o600)
    job.finish()
    assert results(rig, 2)[1] == ("unknown", None)

    seen = rig.cli("history", "--json", user=4201, group=4201, extra_groups=[]).stdout
    assert "unannounced" not in seen and COMMIT not in seen
    assert json.loads(seen)["records"][0]["result"] == "failed"


@pytest.mark.root
def test_log_of_a_pod_is_read_through_its_mounts_and_through_no_link(rig, node):
    """The pod has its folder at /mnt. Each line of input ends a worker, and starts the next."""
    rig.configure(f"[kubernetes]\npods = yes\nkubelet_socket = {rig.folder}/none")
    runner = Runner(rig.folder / "p", "p")
    script = "bin/Runner.Listener -c 'while bin/Runner.Worker -c \"echo; read\"; do :; done'"
    pod = rig.spawn("sh", "-c", Pod(rig, node.gpus[:1]).wrap(script, runner.directory),
                    stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    rig.start_daemon()
    for is_linked in False, True:
        pod.stdout.readline()
        log = WorkerLog(runner, {f"GITHUB_{key.upper()}": 1 for key in CONTEXT_KEYS})
        log.end_step("Tests", "Failed", 1)
        if is_linked:
            log.path.parent.rename(runner.directory / "logs")
            log.path.parent.symlink_to("logs")
        rig.until(lambda report: [each["state"] for each in report["runners"]] == ["busy"])
        pod.stdin.write(b"\n")
        rig.until_records("--type", "job", count=1 + is_linked)
    assert results(rig, 2)[:2] == [("failed", "Tests"), ("unknown", None)]
