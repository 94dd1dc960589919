"""The container test on a simulated engine. incidents/test_real_containers.py has a real one."""

import json
import subprocess
import threading
import time

import pytest

from support.waiting import wait_until

CHECK = "docker.container"


@pytest.fixture
def engine(rig):
    rig.simulate(count=2)
    return rig.add_engine()


@pytest.fixture
def runner(rig, engine):
    return rig.add_runner(DOCKER_HOST=engine.host, ROCR_VISIBLE_DEVICES="0").start()


def operator_test(rig, expect=3):
    """No GPU is tested, for want of ROCr, so the best status is 3."""
    result = rig.cli("test", "--json", "--sysroot", rig.sysroot, "--state-dir", rig.state_dir,
                     expect=expect)
    return json.loads(result.stdout)["containers"]


def is_empty(engine):
    return not (engine.containers or engine.networks or engine.images)


def opens(config):
    return any(word.startswith("--open-by=") and word != "--open-by=0" for word in config["Cmd"])


def fail_in_containers(runner):
    runner.begin_job().admit().fail_in_containers().finish()


def run_container_job(rig, runner, engine):
    job = runner.begin_job().admit()
    engine.note_vanished({runner.docker_label: ""})
    job.succeed().finish()
    rig.until_records("--type", "job")


def hold_next_start(engine):
    began, go_on = threading.Event(), threading.Event()
    engine.on_start = lambda config: (began.set(), go_on.wait(30), 0)[-1]
    return began, go_on


def test_operator_tests_each_engine_without_a_daemon(rig, engine, runner):
    remote = rig.add_engine("remote", tcp=True)
    rig.add_runner("b", DOCKER_HOST=remote.host)
    rig.add_runner("without-docker")
    assert [(row["runner"], row["result"]) for row in operator_test(rig)] == [
        ("a", "passed"), ("b", "passed")]
    (local,), (far,) = engine.started, remote.started
    assert [device["PathOnHost"] for device in local["HostConfig"]["Devices"]] == [
        "/dev/kfd", "/dev/dri/renderD128"]
    assert opens(local) and local["HostConfig"]["NetworkMode"] in local["Image"]
    assert "Devices" not in far["HostConfig"] and is_empty(engine) and is_empty(remote)

    engine.on_start = lambda config: 16 + 13
    result = rig.cli("test", "--sysroot", rig.sysroot, expect=1)
    assert "cannot use its devices: Permission denied; the test itself is in doubt" in result.stdout


def test_runner_is_out_after_one_failed_job_and_returns_unaided(rig, engine, runner):
    rig.start_daemon()
    run_container_job(rig, runner, engine)
    assert not engine.started
    engine.on_start = lambda config: "runc is gone"
    fail_in_containers(runner)
    assert "runc is gone" in rig.until_finding(CHECK, "fail")["message"]
    rig.until_state("a", "withdrawn")
    rig.restart_daemon()
    assert "runc is gone" in rig.until_finding(CHECK, "fail")["message"]
    engine.on_start = lambda config: 0
    rig.until_verdict("healthy")
    wait_until(lambda: is_empty(engine))


def test_failure_counts_only_at_a_step_that_has_worked(rig, engine, runner):
    rig.start_daemon()
    engine.on_start = lambda config: "no veth" if config["HostConfig"]["NetworkMode"] != "none" \
        else 0
    fail_in_containers(runner)
    assert "in doubt" in rig.until_finding(CHECK, "warn")["message"]
    # Jobs' containers that work beside a failing test show that the test is wrong.
    run_container_job(rig, runner, engine)
    assert operator_test(rig, expect=1)[0]["warning"]

    engine.on_start = lambda config: "no such device" if "Devices" in config["HostConfig"] else 0
    (row,) = operator_test(rig, expect=1)
    assert "with $GPU_FLAG: no such device" in row["message"] and row["warning"]
    engine.on_start = lambda config: 137
    assert operator_test(rig)[0]["result"] == "not tested"
    assert rig.status()["verdict"] == "healthy"


def test_suspect_is_tested_beside_a_job_whose_gpus_it_leaves_alone(rig, engine, runner):
    neighbour = rig.add_runner("b", DOCKER_HOST=engine.host, ROCR_VISIBLE_DEVICES="1").start()
    rig.start_daemon()
    neighbour.begin_job().admit().succeed().finish()
    for run in range(1, 4):
        runner.begin_job(GITHUB_RUN_ID=run).admit().fail().finish()
    rig.until_records("--type", "job", count=4)
    assert not engine.started

    job = neighbour.begin_job().admit()
    began, go_on = hold_next_start(engine)
    runner.begin_job(GITHUB_RUN_ID=4).admit().fail().finish()
    assert began.wait(20)
    assert "runner-health-test" not in job.succeed().finish()
    assert "runner-health-test" not in str(rig.until_records("--type", "job", count=6))
    go_on.set()
    rig.until_finding(CHECK, "ok", "a")
    assert [opens(config) for config in engine.started] == [False]


def test_return_from_a_fault_of_docker_waits_for_the_test(rig, engine, runner):
    rig.start_daemon()
    engine.stop()
    rig.until_state("a", "withdrawn")
    began, go_on = hold_next_start(engine)
    engine.start()
    assert began.wait(20)
    assert rig.cli("wait", "--timeout", "100ms", "a").returncode != 0
    go_on.set()
    rig.cli("wait", "a", expect=0)


def test_job_waits_while_a_container_may_open_its_gpu(rig, engine, runner):
    rig.start_daemon()
    began, go_on = hold_next_start(engine)
    rig.spawn(*rig.command("test"), env=rig.environment, stdout=subprocess.DEVNULL)
    assert began.wait(20)
    job = runner.begin_job()
    started = job.begin_started()
    rig.until_state("a", "busy")
    with pytest.raises(AssertionError):
        started(timeout=0.3)
    go_on.set()
    assert started().status == 0 and opens(engine.started[0])


def test_what_a_hung_engine_kept_is_removed_later_even_by_the_next_daemon(rig, engine, runner):
    rig.configure("[docker]\ntimeout = 200ms")
    rig.start_daemon()
    engine.hangs.add("start")
    engine.before_removal = lambda name: 1 / 0
    assert "did not start a container" in operator_test(rig, expect=1)[0]["message"]
    rig.stop_daemon()
    assert engine.containers
    engine.before_removal = lambda name: None
    rig.configure("[daemon]\nmode = observe")
    rig.start_daemon()
    wait_until(lambda: is_empty(engine))


def test_test_tidies_up_after_its_daemon_was_killed(rig, engine, runner):
    rig.start_daemon()
    began, go_on = hold_next_start(engine)
    runner.begin_job().admit().fail_in_containers().end()
    assert began.wait(20)
    rig.kill_daemon()
    go_on.set()
    wait_until(lambda: is_empty(engine))


def test_observe_mode_starts_no_container_unasked(rig, engine, runner):
    rig.configure("[daemon]\nmode = observe")
    rig.start_daemon()
    fail_in_containers(runner)
    rig.until_records("--type", "job")
    assert operator_test(rig)[0]["result"] == "passed" and len(engine.started) == 1


def test_program_opens_devices_only_until_its_time_is_up(rig):
    """A folder may be written, and cannot be opened for that."""
    def status(seconds, path):
        return subprocess.run([rig.bin / "runner-health-hook", "devices", path,
                               f"--open-by={int((time.time() + seconds) * 1e6)}"],
                              capture_output=True).returncode
    assert [status(60, "/dev/null"), status(60, rig.folder), status(-1, rig.folder),
            status(-1, rig.folder / "none")] == [0, 16 + 21, 0, 16 + 2]


def test_job_that_failed_in_its_containers_is_told_what_the_test_found(rig, engine, runner):
    rig.start_daemon()
    run_container_job(rig, runner, engine)
    assert "::" not in runner.begin_job().admit().fail_in_containers().finish()
    assert len(engine.started) == 1

    engine.on_start = lambda config: "runc is gone"
    output = runner.begin_job().admit().fail_in_containers().finish()
    assert "warning::The node had a fault" in output and "runc is gone" in output
    assert rig.until_records("--type", "job", count=3)[-1]["outcome"] == "fault"


def test_engine_without_an_address_range_fails_though_it_says_not_found(rig, engine, runner):
    create = engine.create
    refusal = 404, {"message": "could not find an available, non-overlapping IPv4 address pool"}
    engine.create = lambda kind, query: refusal if kind == "networks" else create(kind, query)
    (row,) = operator_test(rig, expect=1)
    assert row["result"] == "failed" and "address pool" in row["message"]
