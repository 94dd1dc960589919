"""The two hooks, called as the runner calls them."""

import contextlib
import errno
import json
import signal
import subprocess

import pytest

from sim.node import GIB
from sim.runner import read_variables
from support.rig import UnixConnection
from support.waiting import wait_until

REFUSAL = "::error title=Runner node unhealthy::"
WARNING = "::warning title=Runner node warning::"


@pytest.fixture
def runner(rig, node):
    """With no rounds, so that only a hook can have measured."""
    rig.configure("[daemon]\ninterval = 1h\n[job]\nhelp_url = https://ci.example.org/help")
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="2,3")
    rig.start_daemon()
    return runner.start()


def test_job_is_told_about_its_gpus(rig, node, runner):
    job = runner.begin_job(RUNNER_GPU_ARCH="mine")
    result = job.started()
    assert result.status == 0 and "::" not in result.output
    assert "0000:46:00.0  MI300X   gfx942   284 MiB of 192 GiB" in result.output
    assert "amdgpu 6.12.12" in result.output and "6.4.1" in result.output
    assert node.gpus[0].address not in result.output

    assert result.variables["RUNNER_GPU_COUNT"] == "2"
    assert f"--label=runner-health.job={job.pid}-" in result.variables["GPU_FLAG"]
    assert "RUNNER_GPU_ARCH" not in result.variables
    for_container = read_variables(job.temp / "runner-health.env")
    assert (for_container["ROCR_VISIBLE_DEVICES"], for_container["RUNNER_GPU_ARCH"]) == (
        "2,3", "mine")


FAULTS = {
    "gpu.memory": lambda node: node.gpus[2].leak(100 * GIB),
    "gpu.inventory": lambda node: node.gpus[3].set_on_bus(False),
    "gpu.access": lambda node: node.gpus[3].render_node().unlink(),
    "gpu.driver": lambda node: node.unload_driver(),
}


@pytest.mark.parametrize("check", FAULTS)
def test_every_call_measures_afresh(rig, node, runner, check):
    first = runner.begin_job()
    assert first.started().status == 0
    first.completed()
    first.end()
    FAULTS[check](node)
    job = runner.begin_job()
    result = job.started()
    assert (result.status, result.variables) == (1, {})
    annotation = result.output.splitlines()[-1]
    assert annotation.startswith(REFUSAL) and f"Cause: {check}: " in annotation
    assert "Re-run" in annotation and "https://ci.example.org/help" in annotation
    assert job.completed().status == 0


def test_neighbours_fault_refuses_nothing(node, runner):
    node.gpus[0].leak(100 * GIB)
    node.gpus[7].set_on_bus(False)
    assert runner.begin_job().started().status == 0


def test_job_waits_for_docker_that_is_missing_for_a_moment(rig, node):
    engine = rig.add_engine()
    rig.configure("[daemon]\ninterval = 1h\n[job]\nwait = 30min")
    runner = rig.add_runner(DOCKER_HOST=engine.host).start()
    rig.start_daemon()
    engine.stop()
    finish = runner.begin_job().begin_started()
    wait_until(lambda: finish.output.exists() and "docker.engine" in finish.output.read_text())
    engine.start()
    result = finish()
    assert result.status == 0 and "runner a is healthy" in result.output


@pytest.mark.parametrize("news, proceed, text", [
    ("hold", False, "held for maintenance"), ("fault", False, "gpu.ras"),
    ("reload", True, "observe mode"), ("departure", True, "does not know this runner")])
def test_hook_that_waits_in_one_request_hears_the_news(rig, node, news, proceed, text):
    engine = rig.add_engine()
    rig.configure("[daemon]\ndiscover = no\n[job]\nwait = 30min")
    rig.leave_listeners_running()
    without_runner = rig.config.read_text()
    runner = rig.add_runner(DOCKER_HOST=engine.host, ROCR_VISIBLE_DEVICES="0").start()
    rig.start_daemon()
    engine.stop()
    route, body = "/v1/jobs/started", {"workspace": str(runner.directory / "_work")}
    with contextlib.closing(UnixConnection("localhost", timeout=30)) as waiting:
        waiting.path = str(rig.socket)
        waiting.request("POST", route, json.dumps(body))
        # Once a later request has come as far as the fault, the first one has too.
        wait_until(lambda: "docker.engine" in str(
            rig.request("POST", route, {**body, "patience_ms": 200})[1]["waiting"]))
        if news == "hold":
            rig.request("POST", "/v1/hold", {"runner": "a"})
        elif news == "fault":
            node.gpus[0].set_ras(ue=1)
        elif news == "reload":
            rig.configure("[daemon]\nmode = observe")
            rig.reload()
        else:
            rig.config.write_text(without_runner)
            rig.reload()
        reply = json.load(waiting.getresponse())
    assert reply["proceed"] == proceed and text in str(reply["annotations"] or reply["log"])


def test_fault_that_cannot_pass_is_not_waited_for(rig, node):
    rig.configure("[job]\nwait = 30min")
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="9").start()
    rig.start_daemon()
    assert runner.begin_job().started().status == 1


def test_slow_probes_run_after_the_job_and_the_log_says_so(rig, node, runner):
    rig.leave_listeners_running()
    rig.reload()

    job = runner.begin_job()
    assert job.started().status == 0
    node.gpus[2].set_device(open_error=errno.EIO)
    result = job.completed()
    assert result.status == 0
    assert f"{WARNING}The node had a fault during this job" in result.output
    assert "renderD144" in result.output
    job.end()
    assert runner.begin_job().started().status == 1


def test_fault_that_came_and_went_in_mid_job_is_reported(rig, node):
    runner = rig.add_runner().start()
    rig.start_daemon()
    job = runner.begin_job()
    job.started()
    node.set_kfd_device(open_error=errno.EINVAL)
    rig.until_verdict("unhealthy")
    node.set_kfd_device()
    rig.until_verdict("healthy")
    rig.restart_daemon()
    assert "fault during this job" in job.completed().output


def test_hooks_called_again_from_a_step_change_nothing(rig, node, runner):
    job = runner.begin_job()
    variables = job.started().variables
    node.gpus[2].hold(job.spawn(), 150 * GIB)
    assert "::" not in job.step('bash -e "$ACTIONS_RUNNER_HOOK_JOB_COMPLETED"').output
    again = job.step('bash -e "$ACTIONS_RUNNER_HOOK_JOB_STARTED"')
    assert (again.status, again.variables) == (0, variables)
    assert rig.status().troubles() == []


def test_unknown_verdict_warns_and_passes(rig, node, runner):
    (node.kfd / "topology/nodes/2/properties").write_text("")
    result = runner.begin_job().started()
    assert result.status == 0 and f"{WARNING}The node's health is unknown" in result.output
    assert result.variables["RUNNER_GPU_COUNT"] == "2"


@pytest.mark.parametrize("config", ["[daemon]\nmode = observe", "[runner a]\nenrolled = no"])
def test_runner_that_is_only_watched_passes_and_gets_nothing(rig, node, runner, config):
    node.unload_driver()
    rig.configure(config)
    rig.reload()
    rig.until_verdict("unhealthy")
    result = runner.begin_job().started()
    assert (result.status, result.variables) == (0, {})
    assert "runner a is unhealthy" in result.output and "::" not in result.output
    assert "would have been refused" in rig.log.read_text()


TROUBLES = {
    "daemon dead": lambda rig: rig.kill_daemon(),
    "daemon hung": lambda rig: rig.daemon.send_signal(signal.SIGSTOP),
    "binary gone": lambda rig: (rig.bin / "runner-health-hook").unlink(),
    "binary fails": lambda rig: (rig.bin / "runner-health-hook").write_text("#!/bin/sh\nexit 1"),
}


@pytest.mark.parametrize("trouble", TROUBLES)
def test_our_own_trouble_fails_no_job(rig, node, runner, trouble):
    node.unload_driver()
    TROUBLES[trouble](rig)
    job = runner.begin_job()
    for result in job.started(), job.completed():
        assert result.status == 0 and WARNING in result.output
    assert read_variables(job.temp / "runner-health.env")["ROCR_VISIBLE_DEVICES"] == "2,3"


@pytest.mark.parametrize("config, variables", [
    ("", {"ROCR_VISIBLE_DEVICES": "2,3"}), ("", {"HIP_VISIBLE_DEVICES": "2,3"}),
    ("gpus = 2,3", {})])
@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_env_file_selects_the_runners_own_gpus_with_or_without_the_daemon(rig, node, mode, config,
                                                                          variables):
    runner = rig.add_runner(section=f"enrolled = yes\n{config}", **variables).start()
    rig.configure(f"[daemon]\nmode = {mode}")
    rig.start_daemon()
    given = []
    for _ in "alive", "dead":
        job = runner.begin_job()
        for_steps = job.started().variables
        in_file = read_variables(job.temp / "runner-health.env")
        assert {name: value for name, value in in_file.items() if "VISIBLE" in name} == (
            variables or {"ROCR_VISIBLE_DEVICES": "2,3"})
        given.append(str(for_steps).replace(f"job={job.pid}-{job.start_ticks}", "job=itself"))
        job.finish()
        (job.temp / "runner-health.env").unlink()
        rig.stop_daemon()
    assert given[0] == given[1] and ("job=itself" in given[1]) == (mode == "enforce")


def test_last_known_variables_are_not_given_once_the_runner_has_other_gpus(rig, runner):
    rig.stop_daemon()
    job = runner.begin_job(ROCR_VISIBLE_DEVICES="5")
    assert job.started().variables == {}
    assert read_variables(job.temp / "runner-health.env") == {"ROCR_VISIBLE_DEVICES": "5"}


def test_hook_needs_nothing_from_the_jobs_path(runner):
    job = runner.begin_job()
    result = job.run('PATH=/nonexistent /bin/bash -e "$ACTIONS_RUNNER_HOOK_JOB_COMPLETED"')
    assert result.output.startswith("runner-health: runner a is healthy after the job\n")


def test_hook_run_by_hand_gets_the_verdict(rig, node, runner):
    node.unload_driver()
    result = subprocess.run([rig.bin / "job-started.sh"], env=rig.environment, text=True,
                            capture_output=True)
    assert result.returncode == 1 and REFUSAL in result.stdout
    assert not rig.status().runner("a")["busy"]


def test_hooks_of_eight_runners_at_once(rig, node):
    runners = [rig.add_runner(f"r{n}", ROCR_VISIBLE_DEVICES=str(n)).start() for n in range(8)]
    rig.start_daemon()
    node.gpus[5].set_on_bus(False)
    calls = [job.begin_started() for job in [runner.begin_job() for runner in runners]]
    assert [finish().status for finish in calls] == [0, 0, 0, 0, 0, 1, 0, 0]


@pytest.mark.parametrize("named, calls", [("theirs.sh", 1), ("job-started.sh", 0)])
def test_hook_that_a_pods_gate_has_noted_runs_once(rig, named, calls):
    """An image's own hook may call ours, or be ours."""
    ours = rig.folder / "job-started.sh"
    ours.write_text((rig.bin / ours.name).read_text())
    (rig.folder / "theirs.sh").write_text(f"echo theirs; bash {ours}")
    subprocess.run([rig.bin / "runner-health-hook", "wait", "--keep-hooks", rig.folder], check=True,
                   env={**rig.environment, "ACTIONS_RUNNER_HOOK_JOB_STARTED": rig.folder / named})
    result = subprocess.run(["bash", "-e", ours], env=rig.environment, capture_output=True,
                            text=True, check=True, timeout=30)
    assert result.stdout.count("theirs") == calls
    assert result.stdout.count("could not run") == calls + 1
