"""What the built-in test finds: the real ROCr, over the simulated KFD."""

import json

import pytest

from sim.node import GIB, link, put
from support import rocr
from support.rocr import run_test, results

pytestmark = pytest.mark.rocr


@pytest.mark.parametrize("kind, count", [
    ("mi300x", 3), ("mi300x-cpx", 2), ("mi300x-vf", 2), ("mi300a", 2), ("mi210", 2), ("mi100", 2)])
def test_healthy_node_passes_the_deep_test_on_every_partition(rig, kind, count):
    node = rig.simulate(kind, count)
    driver = rocr.install(rig)
    rig.start_daemon()
    reply = run_test(rig, "--deep", expect=0)

    assert results(reply) == ["passed"] * count
    for row in reply["gpus"]:
        assert set(row["bytes_per_second"]) == {"memory", "copy", "peers"} and not row["warning"]
        assert row["bytes_per_second"]["memory"] == pytest.approx(40e9, rel=0.1)
    seeds = [seeds[0] for session in driver.sessions for seeds in session.seeds.values()]
    assert len(set(seeds)) == len(seeds)
    assert {gpu_id for session in driver.sessions for gpu_id in session.seeds} == {
        gpu.gpu_id(part) for gpu in node.gpus for part in range(gpu.partitions)}
    report = rig.status()
    assert not report.troubles() and len(report.findings("gpu.compute", "ok")) == count


FAULTS = {
    "hang": ("hung", "it hung while computing: no answer within 3 s"),
    "dead": ("hung", "it hung while the kernel was loaded"),
    "wrong": ("wrong", "wrong results while computing: 1 of 311296 work items, in bits 00000200"),
    "skip": ("wrong", "wrong results while computing: 311296 of 311296 work items"),
    "hbm": ("wrong", "wrong results in the memory pattern: 1 of 311296 work items"),
    "sdma": ("wrong", "wrong results in a copy engine"),
    "peer": ("peers", "it fails in the exchange of memory with each of"),
    "vmfault": ("faulted", "it faulted while computing: a page fault"),
    "reset": ("reset", "it was reset while computing"),
    "noqueue": ("refused", "it refused work"),
    "novm": ("refused", "it refused work while ROCr attached to it"),
    "crash": ("crashed", "ROCr crashed"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_fails_its_own_gpu_and_runner_alone(rig, fault):
    node = rig.simulate(count=3)
    driver = rocr.install(rig)
    rig.configure("[compute]\ntimeout = 3s" * (FAULTS[fault][0] == "hung"))
    for index, name in enumerate("abc"):
        rig.add_runner(name, ROCR_VISIBLE_DEVICES=str(index))
    driver.faults[1] = fault
    rig.start_daemon()
    reply = run_test(rig, *["--deep"] * (fault in ("sdma", "peer")), expect=1)

    assert results(reply) == ["passed", FAULTS[fault][0], "passed"]
    report = rig.until_verdict("unhealthy")
    finding = report.finding(status="fail")
    assert (finding["check"], finding["subject"]) == ("gpu.compute", node.gpus[1].address)
    assert FAULTS[fault][1] in finding["message"]
    assert report.verdicts() == {"a": "healthy", "b": "unhealthy", "c": "healthy"}


def test_full_memory_is_not_tested_and_takes_nobody_out(rig):
    node = rig.simulate(count=2)
    rocr.install(rig).faults[1] = "full"
    rig.start_daemon()
    assert results(run_test(rig, expect=3)) == ["passed", "not tested"]
    report = rig.status()
    finding = report.finding("gpu.compute", "skip", node.gpus[1].address)
    assert "memory is full" in finding["message"]
    assert not report.troubles()


def test_reset_of_another_gpu_is_no_hang_of_this_one(rig):
    rig.simulate(count=2)
    rocr.install(rig).faults[1] = "next-reset"
    reply = run_test(rig, expect=3)
    assert results(reply) == ["passed", "not tested"]
    assert "another GPU was reset" in reply["gpus"][1]["message"]


def test_xnack_is_turned_off_on_a_node_that_starts_with_it(rig):
    """With it, KFD would map memory on the hidden GPUs, and crash on an APU."""
    rig.simulate("mi300a", 2)
    driver = rocr.install(rig)
    driver.starts_with_xnack = True
    run_test(rig, expect=0)
    assert [session.has_xnack for session in driver.sessions] == [False, False]


def test_fault_names_its_partition(rig):
    rig.simulate("mi300x-cpx", 1)
    rocr.install(rig).faults[0] = lambda partition: "wrong" * (partition == 5)
    assert "on partition 5" in run_test(rig, expect=1)["gpus"][0]["message"]


def test_one_bad_pair_blames_the_link_and_only_a_runner_that_has_both(rig):
    gpus = rig.simulate(count=3).gpus
    rocr.install(rig).faults[0] = f"link-to-{gpus[2].gpu_id()}"
    rig.add_runner("both", ROCR_VISIBLE_DEVICES="0,2")
    rig.add_runner("one", ROCR_VISIBLE_DEVICES="0,1")
    rig.start_daemon()
    reply = run_test(rig, "--deep", expect=1)

    assert results(reply) == ["peers", "passed", "peers"]
    assert reply["gpus"][0]["message"] == f"its link to {gpus[2].address} is bad"
    report = rig.until_verdict("unhealthy")
    assert report.finding(status="fail")["subject"] == f"{gpus[0].address} to {gpus[2].address}"
    assert report.verdicts() == {"both": "unhealthy", "one": "healthy"}


def test_two_bad_gpus_do_not_condemn_the_rest(rig):
    rig.simulate(count=4)
    rocr.install(rig).faults.update({0: "peer", 3: "peer"})
    assert results(run_test(rig, "--deep", expect=1)) == ["peers", "passed", "passed", "peers"]


def test_crash_in_the_run_for_the_peers_is_no_pass(rig):
    rig.simulate(count=2)
    driver = rocr.install(rig)
    driver.faults[1] = lambda _: "crash" * (len(driver.sessions) == 4)
    assert results(run_test(rig, "--deep", expect=1)) == ["passed", "crashed"]


def test_slow_gpu_only_warns(rig):
    node = rig.simulate(count=3)
    rocr.install(rig).faults[2] = "slow"
    rig.start_daemon()
    assert "memory speed is 10.0 GB/s" in run_test(rig, "--deep", expect=0)["gpus"][2]["warning"]
    report = rig.status()
    assert [(f["status"], f["subject"]) for f in report.troubles()] == [
        ("warn", node.gpus[2].address)]


def test_wrong_result_that_does_not_come_again_only_warns(rig):
    rig.simulate(count=1)
    driver = rocr.install(rig)
    driver.faults[0] = lambda _: "wrong" * (len(driver.sessions) == 1)
    rig.start_daemon()
    assert "wrong results once" in run_test(rig, expect=0)["gpus"][0]["warning"]
    assert rig.status().finding("gpu.compute")["status"] == "warn"


def test_quick_pass_does_not_end_what_only_the_deep_test_finds(rig):
    node = rig.simulate(count=2)
    rocr.install(rig).faults[1] = "sdma"
    rig.start_daemon()
    run_test(rig, "--deep", expect=1)
    run_test(rig, expect=0)
    assert rig.restart_daemon().finding("gpu.compute", "fail")["subject"] == node.gpus[1].address


def test_failure_counts_only_once_this_setup_has_passed(rig):
    node = rig.simulate(count=2)
    driver = rocr.install(rig)
    rig.configure("[compute]\nafter_job = no")
    rig.start_daemon()
    run_test(rig, expect=0)
    rig.stop_daemon()

    put(node.sys / "module/amdgpu/version", "6.14.14")
    driver.faults.update({0: "wrong", 1: "wrong"})
    rig.start_daemon()
    assert "in doubt" in run_test(rig, expect=1)["gpus"][0]["warning"]
    report = rig.status()
    assert report["verdict"] == "healthy" and len(report.findings("gpu.compute", "warn")) == 2

    del driver.faults[0]
    run_test(rig, "--gpu", node.gpus[0].address, expect=0)
    assert rig.until_finding("gpu.compute", "fail")["subject"] == node.gpus[1].address


def without_library(rig):
    (rig.sysroot / "opt/rocm/lib" / rocr.LIBRARY.name).unlink()


def with_another_library(rig):
    link(rig.sysroot / "opt/rocm/lib" / rocr.LIBRARY.name, rocr.PREFIX / "lib/libz.so.1")


@pytest.mark.parametrize("kind, spoil, reason", [
    ("mi300x", without_library, "there is no libhsa-runtime64.so.1"),
    ("mi300x", with_another_library, "too old, or is not ROCr"),
    ("mi300x", lambda rig: rig.configure("[compute]\nlibrary = /no/such.so"), "does not exist"),
    ("mi300x", lambda rig: rig.node.gpus[0].render_node().chmod(0o600), "may not open"),
    ("mi350x", id, "may be too old for gfx950"),
])
def test_what_cannot_be_tested_says_why_and_takes_nobody_out(rig, kind, spoil, reason):
    rig.simulate(kind, 1)
    rocr.install(rig)
    spoil(rig)
    rig.configure("[compute]\nenabled = yes")
    rig.start_daemon()
    assert reason in run_test(rig, expect=3)["gpus"][0]["message"]
    report = rig.status()
    assert reason in report.finding("gpu.compute", "skip")["message"]
    assert report["verdict"] == "healthy"


def test_pass_ends_a_hang_that_nothing_else_would(rig):
    node = rig.simulate(count=1)
    rocr.install(rig)
    rig.start_daemon()
    run_test(rig, expect=0)
    node.gpus[0].hold(1, GIB // 512, has_queue=False)
    node.gpus[0].log("qcm fence wait loop timeout expired", after=5, level=3)
    rig.until_finding("gpu.kernel", "fail")
    node.log("eth0: link up", after=70)
    report = rig.until(lambda report: report["verdict"] == "healthy")
    assert "no reset followed" in report.finding("gpu.kernel", "warn")["message"]


def test_result_and_age_are_in_status_the_jobs_table_and_the_metrics(rig):
    node = rig.simulate(count=1)
    rocr.install(rig)
    runner = rig.add_runner().start()
    rig.start_daemon()
    shown = rig.cli("test", expect=0)
    assert f"{node.gpus[0].address}  passed" in shown.stdout

    assert json.loads(rig.cli("status", "--json").stdout)["gpus"][0]["test"]["result"] == "passed"
    for text in rig.cli("status").stdout, runner.begin_job().started().output:
        assert "passed " in text and "s ago" in text
    metrics = rig.metrics()
    assert f'gpu_test_passed{{gpu="{node.gpus[0].address}"}} 1' in metrics
    assert "gpu_test_timestamp_seconds{" in metrics
