"""Each job's record against what the unmodified runner reported to the mock service."""

import os
from datetime import datetime

import pytest

from sim.worker_log import line
from support.actions_service import COMMIT
from support.real_runner import RealRunner

pytestmark = pytest.mark.runner


def start_runner(rig, path=os.defpath, **options):
    runner = RealRunner(rig, "a", DOCKER_HOST=rig.add_engine().host, **options)
    rig.cli("enroll", runner.directory, expect=0)
    # No round comes in time to see a job that calls no hook.
    rig.configure("[daemon]\ninterval = 60s")
    rig.start_daemon()
    return runner.start(PATH=f"{rig.bin}:{path}")


def record_of(rig, runner, name):
    """Jobs run in turn, and each has one record."""
    reported = runner.result(name)["result"]
    count = len(runner.events("completejob"))
    record = rig.until_records("--type", "job", count=count)[-1]
    assert record["result"] == {"canceled": "cancelled"}.get(reported, reported)
    assert (record["commit"], record["event"], record["repository"], record["run_id"]) == (
        COMMIT, "push", "example/project", str(count))
    return record


def run(rig, runner, name, *steps, **options):
    runner.queue(name, *steps, **options)
    record = record_of(rig, runner, name)
    step = record["failed_step"]
    return record["result"], step and (step["name"], step["exit_code"])


def test_steps_that_fail_and_steps_that_only_seem_to(rig, node):
    runner = start_runner(rig)
    assert run(rig, runner, "failing", "true", {"name": "It's the tests", "run": "exit 134"},
               {"if": "always()", "run": "exit 2"}) == ("failed", ("It's the tests", 134))
    assert "failed in step \"It's the tests\" with exit code 134" in runner.job_log("failing")

    assert run(rig, runner, "tolerated", {"run": "exit 3", "continue-on-error": True}) == (
        "succeeded", None)

    words = (line("StepsRunner", "Update job result with current step result 'Failed'.")
             + line("StepsRunner", "Current state: job state = 'Failed'")
             + line("JobRunner", "Job initialize failed.", level="ERR")
             + line("Worker", "Version: 2.324.0"))
    assert run(rig, runner, "echoing", f"cat <<END\n{words}END",
               f'echo "{words.splitlines()[0]}"') == ("succeeded", None)
    assert "Job initialize failed." in runner.job_log("echoing")

    runner.begin_long_job("cancelled")
    runner.control("cancel", {"name": "cancelled"})
    record = record_of(rig, runner, "cancelled")
    assert (record["result"], record["failed_step"]) == ("cancelled", None)


def test_set_up_that_fails(rig, node):
    docker = rig.folder / "path/docker"
    docker.parent.mkdir()
    docker.write_text("#!/bin/sh\ncase $1 in version) echo \"'1.44'\";; create) exit 125;; esac")
    docker.chmod(0o755)
    runner = start_runner(rig, f"{docker.parent}:{os.defpath}")
    assert run(rig, runner, "container", container={"image": "x"}) == (
        "failed", ("Initialize containers", 125))
    assert run(rig, runner, "no-hook", env={"A": "${{ fromJSON('{') }}"}) == (
        "failed", ("Set up job", None))
    assert rig.history("--type", "job")["records"][-1]["hook_missed"]


def test_log_that_has_rolled_over_on_an_ephemeral_runner(rig, node):
    """The runner logs each step's name. Pages that begin in the same second share a file, so
    three files take three long names that are a second apart."""
    runner = start_runner(rig, ephemeral=True, WORKER_LOGSIZE=1)
    filler = {"name": "x" * 1_100_000, "run": "sleep 1", "if": "always()"}
    steps = filler, filler, {"name": "Tests", "run": "exit 7"}, filler
    assert run(rig, runner, "long", *steps) == ("failed", ("Tests", 7))
    assert len(list(runner.directory.glob("_diag/Worker_*"))) >= 3


def test_step_that_times_out(rig, node):
    """A minute is the least that the runner allows."""
    runner = start_runner(rig)
    runner.queue("slow", {"name": "Slow", "run": "exec sleep 600", "timeout-minutes": 1})
    runner.until_event("completejob", "slow", timeout=150)
    record = record_of(rig, runner, "slow")
    step = record["failed_step"]
    assert (record["result"], step["name"]) == ("failed", "Slow")
    started, ended = (datetime.strptime(step[key], "%Y-%m-%dT%H:%M:%SZ")
                      for key in ("started", "ended"))
    assert (ended - started).total_seconds() >= 59
