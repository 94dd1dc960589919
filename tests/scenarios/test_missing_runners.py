"""Runners that have died or been deleted."""

import re
import shlex
import shutil

import pytest


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_dead_runner_is_not_available_and_its_gpus_are_out_of_service(rig, node, mode):
    def gpus_in_service():
        return len(re.findall(r"(?m)^runner_health_gpu_in_service\S* 1$", rig.metrics()))

    rig.configure(f"[daemon]\nmode = {mode}")
    dead, _ = (rig.add_runner(name, ROCR_VISIBLE_DEVICES=gpus).start()
               for name, gpus in (("a", "0,1"), ("b", "2,3")))
    rig.start_daemon()
    dead.stop()
    rig.until_records("--type", "outage")
    summary = rig.history()["summary"]
    assert [each["availability"] < 0.5 for each in summary["runners"]] == [True, False]
    assert summary["faults_caught"] == 0 and gpus_in_service() == 6
    # The alert RunnerOut rests on this.
    assert 'runner_health_out_since_timestamp_seconds{runner="a",check="down"}' in rig.metrics()

    rig.restart_daemon()
    dead.start()
    rig.until_state("a", "idle")
    assert gpus_in_service() == 8
    assert [(each["check"], "ongoing" in each) for each in rig.history()["records"]] == [
        ("down", False)]


@pytest.mark.parametrize("restarts", [False, True])
def test_deleted_runner_claims_no_gpu_and_the_advice_removes_it(rig, node, restarts):
    rig.add_runner("a", ROCR_VISIBLE_DEVICES="0,1").start()
    gone = rig.add_runner("b", section=None, ROCR_VISIBLE_DEVICES="2,3")
    rig.start_daemon()
    rig.cli("enroll", gone.directory, expect=0)
    shutil.rmtree(gone.directory)
    if restarts:
        rig.restart_daemon()
    report = rig.until(lambda report: report.findings("runner.service", "unknown", "b")
                       and len(report.troubles()) == 1)
    assert report.runner("b")["gpus"] == [] and report.runner("a")["verdict"] == "healthy"
    command = re.search(r"`runner-health (.*)`", report.troubles()[0]["advice"])[1]
    rig.cli(*shlex.split(command), expect=0)
    assert rig.until_verdict("healthy").verdicts() == {"a": "healthy"}
