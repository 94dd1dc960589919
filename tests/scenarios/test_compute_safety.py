"""When the built-in test runs, and whom it must leave alone."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from sim.node import GIB
from support import rocr
from support.rocr import run_test, results
from support.waiting import wait_until

pytestmark = pytest.mark.rocr


@pytest.fixture
def node(rig):
    return rig.simulate(count=2)


@pytest.fixture
def driver(rig, node):
    return rocr.install(rig)


def pass_rounds(rig, count=5):
    """Each changes a count, and waits until the daemon has seen it."""
    for _ in range(count):
        gpu = rig.node.gpus[0]
        with rig.driver_lock:
            gpu.leak(gpu.leaked + 1)
        rig.until(lambda report: report["gpus"][0]["vram_used_bytes"] % 4096 == gpu.leaked)


def until_waiting(rig, reason):
    rig.until(lambda report: any(reason in f["message"] for f in report.findings("gpu.compute")))


def until_all_pass(rig):
    return rig.until(lambda report: len(report.findings("gpu.compute", "ok")) == 2)


def until_dispatching(driver, count_before):
    return wait_until(lambda: [s for s in driver.sessions[count_before:] if s.seeds])[0]


def begin_test(rig, *arguments):
    return rig.spawn(*rig.command("test", "--json", *arguments), env=rig.environment, text=True,
                     stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def test_by_default_nothing_runs_until_an_operators_test_has_passed(rig, node, driver):
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="1").start()
    rig.start_daemon()
    runner.begin_job().admit().finish()
    pass_rounds(rig)
    assert not driver.sessions
    assert "runner-health test" in rig.status().finding("gpu.compute")["message"]

    run_test(rig, expect=0)
    rig.restart_daemon()
    runner.begin_job().admit().finish()
    wait_until(lambda: len(driver.sessions) == 3 and not driver.live())
    pass_rounds(rig)
    assert [session.gpus for session in driver.sessions] == [[0], [1], [1]]


def test_test_without_a_daemon_counts_for_the_next_daemon(rig, node, driver):
    assert results(run_test(rig, "--gpu", "05:00.0", expect=0)) == ["passed"]
    rig.start_daemon()
    until_all_pass(rig)
    assert [session.gpus for session in driver.sessions] == [[0], [1]]


def test_yes_begins_with_one_gpu_then_keeps_to_the_cap_and_the_interval(rig):
    rig.simulate(count=5)
    driver = rocr.install(rig)
    rig.configure("[compute]\nenabled = yes\ninterval = 1s")
    rig.start_daemon()
    wait_until(lambda: len(driver.sessions) > 10, 60)
    assert [session.company for session in driver.sessions[:2]] == [0, 0]
    assert max(session.company for session in driver.sessions) == 1


def test_helper_has_no_rights_no_environment_and_no_other_gpu(rig, node, driver):
    node.restrict_devices(44)
    rig.start_daemon(HSA_TOOLS_LIB="/tmp/evil.so")
    driver.may_dispatch.clear()
    test = begin_test(rig, "--gpu", node.gpus[1].address)
    session = until_dispatching(driver, 0)
    status = Path(f"/proc/{session.pid}/status").read_text()
    assert session.uid == 65534 and session.attached == [node.gpus[1].gpu_id()]
    for line in "Groups:\t44 \n", "CapEff:\t0000000000000000", "NoNewPrivs:\t1":
        assert line in status
    assert (rig.folder / "helper.log").read_text() == f"{node.gpus[1].address} []\n"
    wait_until(lambda: f"{node.gpus[1].address}: compute" in test.stderr.readline())
    driver.may_dispatch.set()
    assert test.wait(30) == 0


@pytest.mark.parametrize("setting", ["[daemon]\nmode = observe", "[checks]\ngpu.compute = off"])
def test_nothing_runs_unattended_in_observe_mode_or_with_the_check_off(rig, node, driver, setting):
    rig.configure(f"[compute]\nenabled = yes\ninterval = 1s\n{setting}")
    rig.start_daemon()
    pass_rounds(rig)
    assert not driver.sessions
    assert results(run_test(rig, expect=0)) == ["passed", "passed"]


@pytest.mark.parametrize("needs_idle", ["node", "hive"])
def test_nothing_runs_on_a_hive_that_has_a_job(rig, node, driver, needs_idle):
    a = rig.add_runner("a", ROCR_VISIBLE_DEVICES="0").start()
    b = rig.add_runner("b", ROCR_VISIBLE_DEVICES="1").start()
    rig.configure(f"[compute]\nneeds_idle = {needs_idle}")
    rig.start_daemon()
    run_test(rig, expect=0)

    job = a.begin_job().admit()
    b.begin_job().admit().finish()
    pass_rounds(rig)
    test = begin_test(rig, "--gpu", node.gpus[1].address)
    assert test.stderr.readline() == "Waiting, since a job is running.\n"
    assert len(driver.sessions) == 2
    job.finish()
    assert test.wait(30) == 0


def test_operator_may_allow_a_test_beside_a_neighbours_job(rig, node, driver):
    a = rig.add_runner("a", ROCR_VISIBLE_DEVICES="0").start()
    b = rig.add_runner("b", ROCR_VISIBLE_DEVICES="1").start()
    rig.configure("[compute]\nneeds_idle = gpu")
    rig.start_daemon()
    run_test(rig, expect=0)
    a.begin_job().admit()
    b.begin_job().admit().finish()
    assert until_dispatching(driver, 2).gpus == [1]


def test_nothing_runs_while_a_stranger_has_a_queue(rig, node, driver):
    stranger = rig.spawn("sleep", "600")
    rig.occupy(node.gpus[1], stranger.pid, 1 << 20)
    rig.configure("[compute]\nenabled = yes")
    rig.start_daemon()
    until_waiting(rig, "a process is using a GPU")
    assert "gave up" in rig.cli("test", "--timeout", "300ms", expect=3).stderr
    assert not driver.sessions
    stranger.kill()
    until_all_pass(rig)


def test_gpu_of_a_runner_without_our_hook_is_left_alone(rig, node, driver):
    rig.add_runner("bare", section=None, ROCR_VISIBLE_DEVICES="0",
                   ACTIONS_RUNNER_HOOK_JOB_STARTED=None).start()
    rig.configure("[compute]\nenabled = yes")
    rig.start_daemon()
    rig.until_finding("gpu.compute", "ok", node.gpus[1].address)
    until_waiting(rig, "does not call our hook")
    assert [session.gpus for session in driver.sessions] == [[1]]


def test_arriving_job_ends_the_test_and_starts_once_the_memory_is_back(rig, node, driver):
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="0").start()
    driver.queue_bytes = 50 * GIB  # so that it holds as much as in a real deep test
    rig.start_daemon()
    driver.may_dispatch.clear()
    driver.may_free.clear()
    test = begin_test(rig, "--gpu", node.gpus[0].address)
    session = until_dispatching(driver, 0)

    # Neither the daemon nor `check` takes the helper for a leak, alive or just gone.
    rig.until(lambda report: report["gpus"][0]["vram_used_bytes"] > 50 * GIB)
    assert not rig.status().troubles() and not rig.check().troubles()
    job = runner.begin_job()
    started = job.begin_started()
    wait_until(lambda: not os.path.exists(f"/proc/{session.pid}"))
    pass_rounds(rig, 2)
    assert not rig.status().troubles() and "is healthy" not in started.output.read_text()

    driver.may_free.set()
    driver.may_dispatch.set()
    result = started()
    assert result.status == 0 and "is healthy" in result.output and "warn" not in result.output
    job.finish()
    assert test.wait(30) == 0
    assert [record["outcome"] for record in rig.until_records()] == ["clean"]


def test_job_cannot_hide_a_leak_under_the_helpers_name(rig, node, driver):
    shutil.copy(shutil.which("sleep"), rig.folder / rocr.HELPER)
    rig.occupy(node.gpus[0], rig.spawn(rig.folder / rocr.HELPER, "600").pid, 50 * GIB)
    assert rig.check().finding("gpu.memory", "fail")["subject"] == node.gpus[0].address


def make_library(rig):
    """A library of root's that leaves a file when it is loaded."""
    folder = rig.folder / "rocm/lib"
    folder.mkdir(parents=True)
    (rig.folder / "marks").mkdir()
    (rig.folder / "marks").chmod(0o777)
    source = ("int creat(const char *, int); __attribute__((constructor)) static void mark(void)"
              f'{{ creat("{rig.folder}/marks/loaded", 0644); }}')

    def build(path, *flags):
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-xnone", "-o", path, *flags],
                       input=source, text=True, check=True)
    (rig.folder / "other").mkdir()
    build(rig.folder / "other/libneeded.so")
    build(folder / "libhsa.so.1.0", "-Wl,--no-as-needed", rig.folder / "other/libneeded.so")
    build(folder / "libplugin.so")
    (folder / "libhsa.so.1").symlink_to("libhsa.so.1.0")
    rig.configure(f"[compute]\nlibrary = {folder}/libhsa.so.1")


@pytest.mark.parametrize("path, change", [
    (None, None), ("rocm/lib/libhsa.so.1.0", "chown 1234"), ("rocm/lib/libhsa.so.1.0", "chmod o+w"),
    ("rocm/lib/libhsa.so.1", "chown -h 1234"), ("rocm", "chown 1234"), ("rocm/lib", "chmod 1777"),
    ("rocm/lib", "install -d -g 1234 -m 775"), ("rocm/lib/libplugin.so", "chown 1234"),
    ("other/libneeded.so", "chown 1234"), ("other", "chmod 777"),
])
def test_library_that_a_job_can_write_is_never_loaded(rig, node, driver, path, change):
    make_library(rig)
    if path:
        subprocess.run([*change.split(), rig.folder / path], check=True)
    message = run_test(rig, expect=3)["gpus"][0]["message"]
    assert (rig.folder / "marks/loaded").exists() == (not path)
    assert message.endswith(f"can change {rig.folder / path}" if path else "it lacks hsa_init")


def test_library_of_group_root_is_refused_where_a_runner_is_in_that(rig, node, driver):
    make_library(rig)
    (rig.folder / "rocm").chmod(0o775)
    rig.add_runner(uid=1234).start(groups=[0])
    assert "someone other than root" in run_test(rig, expect=3)["gpus"][0]["message"]


@pytest.mark.parametrize("interruption", ["event", "log", "reboot"])
def test_testing_stops_if_a_reset_or_reboot_interrupts_a_first_run(rig, node, driver, interruption):
    rig.configure("[compute]\nenabled = yes\ninterval = 1s")
    driver.faults[0] = "reset" if interruption == "event" else "hang"
    rig.start_daemon()
    until_dispatching(driver, 0)
    if interruption == "log":
        node.gpus[0].log("GPU reset begin!", "GPU reset(1) succeeded!", after=5)
    elif interruption == "reboot":
        rig.kill_daemon()
        state = json.loads((rig.state_dir / "state.json").read_text())
        state["boot_id"] = state["compute"]["boot_id"] = "an earlier boot"
        (rig.state_dir / "state.json").write_text(json.dumps(state))
        rig.start_daemon()
    until_waiting(rig, "testing has stopped")

    driver.faults.clear()
    assert rig.restart_daemon()["verdict"] == "healthy"
    pass_rounds(rig)
    assert len(driver.sessions) == 1
    run_test(rig, "--gpu", node.gpus[0].address, expect=0)
    assert not until_all_pass(rig).findings("gpu.compute", "warn")


def test_node_that_is_held_can_be_tested_by_hand_only(rig, node, driver):
    rig.start_daemon()
    rig.cli("hold", expect=0)
    rig.configure("[compute]\nenabled = yes")
    rig.restart_daemon()
    assert results(run_test(rig, expect=0)) == ["passed", "passed"]
    assert "is held" in rig.until_finding("gpu.compute", "skip")["message"]
    assert len(driver.sessions) == 2


def test_bad_requests_say_why_and_an_abandoned_test_ends(rig, node, driver):
    rig.start_daemon()
    assert node.gpus[0].address in rig.cli("test", "--gpu", "7", expect=2).stderr
    assert "must not be empty" in rig.cli("test", "--gpu", "", expect=2).stderr
    driver.may_dispatch.clear()
    test = begin_test(rig)
    until_dispatching(driver, 0)
    assert "under way" in rig.cli("test", expect=2).stderr
    test.kill()
    wait_until(lambda: not driver.live())
    assert not rig.status().troubles()


def withdraw_for_a_leak(rig, node):
    rig.add_runner(ROCR_VISIBLE_DEVICES="0").start()
    rig.start_daemon()
    run_test(rig, expect=0)
    node.gpus[0].leak(50 * GIB)
    rig.until_state("a", "withdrawn")


def may_start(rig):
    return rig.cli("wait", "a", "--timeout", "200ms").returncode == 0


def test_runner_returns_only_after_the_deep_test(rig, node, driver):
    withdraw_for_a_leak(rig, node)
    driver.may_dispatch.clear()
    node.gpus[0].leak(0)
    until_dispatching(driver, 2)
    assert rig.status().verdicts() == {"a": "healthy"} and not may_start(rig)
    rig.restart_daemon()
    assert not may_start(rig)
    driver.may_dispatch.set()
    wait_until(lambda: may_start(rig))
    deep, peers = driver.sessions[-2:]
    assert deep.copies > 0 and len(peers.attached) == 2


def test_runner_returns_with_a_warning_if_the_deep_test_cannot_begin(rig, node, driver):
    rig.configure("[daemon]\nlatch_after = 8s")
    withdraw_for_a_leak(rig, node)
    stranger = rig.spawn("sleep", "600")
    rig.occupy(node.gpus[1], stranger.pid, 1 << 20)
    node.gpus[0].leak(0)
    wait_until(lambda: may_start(rig), 30)
    assert "without the deep test, which could not begin: a process is using a GPU" in (
        rig.status().finding("gpu.compute", "warn")["message"])
    stranger.kill()
    assert until_all_pass(rig)["gpus"][0]["test"]["kind"] == "deep"


def test_failing_gpu_is_tried_again_and_recovers_or_latches(rig, node, driver):
    rig.configure("[daemon]\nlatch_after = 6s")
    rig.start_daemon()
    driver.faults[1] = "wrong"
    run_test(rig, expect=1)
    driver.faults.clear()
    rig.until_verdict("healthy")

    driver.faults[1] = "wrong"
    run_test(rig, expect=1)
    rig.until(lambda report: any(f["latched"] for f in report.findings("gpu.compute")), 60)
    driver.faults.clear()
    count = len(driver.sessions)
    pass_rounds(rig, 10)
    assert len(driver.sessions) == count and rig.status()["verdict"] == "unhealthy"
    rig.cli("clear", expect=0)
    until_all_pass(rig)


def test_deep_failure_before_a_return_is_settled_on_a_sibling(rig, node, driver):
    withdraw_for_a_leak(rig, node)
    driver.faults[0] = "sdma"
    node.gpus[0].leak(0)
    wait_until(lambda: may_start(rig) or rig.status().findings("gpu.compute", "fail"), 40)
    assert "copy engine" in rig.status().finding("gpu.compute", "fail")["message"]


def test_runner_does_not_return_on_a_deep_test_that_could_not_begin(rig, node, driver):
    withdraw_for_a_leak(rig, node)
    driver.faults[0] = "full"
    node.gpus[0].leak(0)
    wait_until(lambda: len(driver.sessions) > 3)
    assert not may_start(rig)
    driver.faults.clear()
    wait_until(lambda: may_start(rig))


def test_hang_that_is_in_doubt_is_risked_on_two_gpus_at_most(rig):
    rig.simulate(count=4)
    driver = rocr.install(rig)
    driver.faults.update(dict.fromkeys(range(4), "hang"))
    rig.configure("[compute]\nenabled = yes\ntimeout = 2s")
    rig.start_daemon()
    rig.until(lambda report: "hung on two GPUs" in str(report["findings"]), 60)
    assert len([session for session in driver.sessions if session.seeds]) == 2
    assert rig.status()["verdict"] == "healthy"


def test_another_script_of_our_hooks_name_guards_nothing(rig, node, driver):
    (script := rig.folder / "job-started.sh").touch()
    rig.add_runner(ACTIONS_RUNNER_HOOK_JOB_STARTED=script).start()
    rig.configure("[compute]\nenabled = yes")
    rig.start_daemon()
    until_waiting(rig, "does not call our hook")
    assert not driver.sessions


def test_hang_is_caught_though_jobs_cut_each_test_short(rig, node, driver):
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="0").start()
    rig.leave_listeners_running()
    rig.configure("[compute]\ntimeout = 4s")
    rig.start_daemon()
    run_test(rig, expect=0)
    driver.faults[0] = "hang"
    for _ in range(5):
        count, job = len(driver.sessions), runner.begin_job()
        if (result := job.started()).status:
            break
        job.finish()
        until_dispatching(driver, count)
        time.sleep(1.2)  # The gap between jobs.
    assert "it hung while computing" in result.output
