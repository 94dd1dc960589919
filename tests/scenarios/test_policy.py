"""Latches, holds and ignores through the commands, and the state that keeps them."""

import json
import shutil

import pytest

from sim.node import GIB
from support.full_disk import start_on_full_disk
from support.rig import SOURCE
from support.waiting import wait_until

BOOT_ID = "/proc/sys/kernel/random/boot_id"


def latched(report):
    return [f["subject"] for f in report["findings"] if f["latched"] and f["status"] == "fail"]


def latch(rig, gpu):
    """Leaves the GPU healthy again."""
    gpu.unplug()
    rig.until(lambda report: latched(report) == [gpu.address])
    gpu.come_back()
    return rig.until(lambda report: len(report["gpus"]) == 8)


@pytest.fixture
def gpu(rig, node):
    rig.add_runner("a", section="enrolled = yes\ngpus = 0-3")
    rig.add_runner("b", section="enrolled = yes\ngpus = 4-7")
    rig.start_daemon()
    return node.gpus[1]


def test_latch_outlives_its_fault_and_the_daemon_until_cleared(rig, gpu):
    latch(rig, gpu)
    wait_until(lambda: '"latch": "held"' in (rig.state_dir / "state.json").read_text())
    rig.kill_daemon()
    assert rig.start_daemon().verdicts() == {"a": "unhealthy", "b": "healthy"}
    assert "Cleared 0" in rig.cli("clear", "gpu.memory", expect=0).stdout
    assert "Cleared 1 latch. The node is healthy" in rig.cli("clear", expect=0).stdout


def test_only_accept_takes_a_smaller_inventory_as_right(rig, gpu):
    gpu.unbind()
    rig.until(latched)
    assert "unhealthy" in rig.cli("clear", expect=0).stdout
    assert "is healthy" not in rig.cli("status").stdout
    rig.configure("[runner b]\ngpus = 3-6\n[runner a]\ngpus = 0-2")
    rig.reload()
    assert "The node is healthy" in rig.cli("clear", "--accept", expect=0).stdout
    assert rig.restart_daemon().findings("gpu.inventory", "skip", gpu.address)


@pytest.mark.root
def test_reboot_with_clean_probes_ends_a_latch_once(rig, gpu):
    def reboot(number):
        rig.stop_daemon()
        rig.replace_files(**{BOOT_ID: f"boot-{number}\n"})
        return rig.start_daemon()

    latch(rig, gpu)
    reboot(1)
    rig.until_verdict("healthy")
    latch(rig, gpu)
    assert "only `runner-health clear`" in reboot(2).finding(status="fail")["advice"]


@pytest.mark.root
def test_release_after_a_reboot_waits_for_the_latch_to_end(rig, gpu):
    latch(rig, gpu)
    rig.cli("hold", expect=0)
    rig.stop_daemon()
    rig.replace_files(**{BOOT_ID: "another\n"})
    advice = rig.start_daemon().finding(status="fail")["advice"]
    assert "`runner-health release`" in advice and "Reboot" not in advice
    assert "Its GPUs are not read" in rig.cli("status").stdout
    assert "is healthy" in rig.cli("release", expect=0).stdout


def test_release_of_one_runner_does_not_wait_for_anothers_fault_to_end(rig, node):
    rig.configure("[daemon]\ninterval = 1s\nrecover_samples = 18")
    rig.leave_listeners_running()
    for name, index in ("a", 0), ("b", 1):
        rig.add_runner(name, ROCR_VISIBLE_DEVICES=index)
    node.gpus[1].set_device(open_error=5)
    rig.start_daemon()
    rig.until(lambda report: report.verdicts() == {"a": "healthy", "b": "unhealthy"})
    rig.cli("hold", "a", expect=0)
    node.gpus[1].set_device()
    rig.until(lambda report: "recovering from" in str(report.troubles()))
    rig.cli("release", "a", expect=0)
    assert rig.status().verdicts() == {"a": "healthy", "b": "unhealthy"}


def test_ownerless_vram_latches_only_once_all_sharers_are_idle(rig, node):
    rig.configure("[daemon]\nlatch_after = 0")
    job = rig.add_runner(ROCR_VISIBLE_DEVICES="0").start().begin_job()
    rig.add_runner("b", ROCR_VISIBLE_DEVICES="0")
    rig.start_daemon()
    node.gpus[0].leak(30 * GIB)
    report = rig.until(lambda report: report["gpus"][0]["vram_used_bytes"] > GIB)
    assert len(report.findings("gpu.memory", "ok")) == 8
    job.end()
    rig.until(latched)


@pytest.mark.parametrize("mode", ["warn", "off"])
def test_checks_section_overrules_a_latch_which_stays_beneath(rig, gpu, mode):
    latch(rig, gpu)
    rig.configure(f"[checks]\ngpu.inventory = {mode}")
    rig.reload()
    rig.until_verdict("healthy")
    rig.configure("gpu.inventory = on")
    rig.reload()
    assert latched(rig.status()) == [gpu.address]


def test_ignore_takes_effect_at_once_survives_a_restart_and_ends(rig, gpu):
    latch(rig, gpu)
    rig.cli("ignore", "gpu.inventory", "--for", "4h", "--reason", "ticket 7", expect=0)
    assert "ticket 7" in rig.status().finding("gpu.inventory", "warn")["message"]
    assert rig.restart_daemon()["verdict"] == "healthy"
    rig.cli("ignore", "gpu.inventory", "--for", "300ms", expect=0)
    rig.until_verdict("unhealthy")


def test_hold_is_apart_from_the_verdict(rig, gpu):
    rig.cli("hold", "a", "--reason", "new fan", expect=0)
    rig.kill_daemon()
    assert rig.start_daemon().runner("a")["hold"]["reason"] == "new fan"
    assert [rig.request("GET", f"/healthz?runner={name}")[0] for name in "ab"] == [503, 200]
    rig.cli("clear", expect=0)
    assert "new fan" in rig.cli("wait", "a", "--timeout", "0", expect=1).stderr

    gpu.render_node().unlink()
    rig.cli("release", "a", expect=1)
    assert not rig.status().runner("a")["held"]


def test_driver_can_be_reloaded_under_a_hold_of_the_node(rig, node, gpu):
    rig.cli("hold", expect=0)
    node.unload_driver()
    gpu.unbind()
    rig.cli("clear", expect=0)
    assert {f["status"] for f in rig.status()["findings"] if f["check"][:4] == "gpu."} == {"skip"}
    gpu.come_back()
    node.load_driver()
    assert "is healthy" in rig.cli("release", expect=0).stdout


def test_wait_outlasts_a_restart_of_the_daemon_and_passes_without_one(rig, gpu):
    rig.cli("hold", "a", expect=0)
    with open(rig.folder / "waiting", "w") as output:
        waiter = rig.spawn(*rig.command("wait", "a"), env=rig.environment, stderr=output)
    wait_until((rig.folder / "waiting").read_text)
    rig.restart_daemon()
    rig.cli("wait", "b", expect=0)
    assert waiter.poll() is None
    rig.cli("release", "a", expect=0)
    assert waiter.wait(20) == 0

    rig.cli("wait", "typo", expect=2)
    rig.stop_daemon()
    assert "starts unchecked" in rig.cli("wait", "a", expect=0).stderr


@pytest.mark.parametrize("content", ['{"version": 1, "pol', ""])
def test_unreadable_state_is_set_aside_and_reported(rig, node, content):
    rig.state_dir.mkdir()
    (rig.state_dir / "state.json").write_text(content)
    assert "could not be read" in rig.start_daemon()["problems"][0]
    assert [path.read_text() for path in rig.state_dir.glob("*.unreadable-*")] == [content]


@pytest.mark.root
def test_full_disk_loses_no_latch_or_hold(rig, node):
    start_on_full_disk(rig)
    latch(rig, node.gpus[0])
    rig.cli("hold", expect=0)
    rig.kill_daemon()
    report = rig.start_daemon()
    assert report["held"] and latched(report) == [node.gpus[0].address]


def test_state_of_format_1_opens_whole(rig, node):
    """Never change this fixture: it is what a release has stored."""
    rig.state_dir.mkdir()
    fixture = shutil.copy(SOURCE / "tests/data/state-1.json", rig.state_dir / "state.json")
    saved = json.loads(fixture.read_text())
    for name, gpus in ("a", "0-3"), ("b", "4-7"):
        rig.add_runner(name, section=f"enrolled = yes\ngpus = {gpus}")
    node.gpus[7].unplug()
    rig.start_daemon()

    report = rig.until(lambda report: len(latched(report)) == 2)
    assert latched(report) == ["0000:e5:00.0", "0000:26:00.0"]
    assert report.finding("gpu.memory", "fail")["runners"] == ["a"]
    assert report.runner("b")["hold"] == {
        "of": "runner", "reason": "new fan", "since": "2026-01-01T00:00:00Z"}
    assert report["ignores"] == [
        {"check": "disk.inodes", "gpu": None, "reason": "known", "until": "2126-01-01T00:00:00Z"}]
    assert report.runner("a")["state"] == "withdrawn"
    assert "GitHub deletes a runner" in report.finding("runner.service", "warn", "a")["message"]
    assert "from 6.10.5 to 6.12.12" in report.finding("rocm.install", "warn")["message"]
    assert report.findings("gpu.kernel", "fail") == [], "that was in another boot"
    rig.stop_daemon()
    assert json.loads(fixture.read_text())["inventory"] == saved["inventory"]


@pytest.mark.root
def test_state_of_format_1_opens_whole_within_its_boot(rig, node):
    rig.state_dir.mkdir()
    fixture = shutil.copy(SOURCE / "tests/data/state-1.json", rig.state_dir / "state.json")
    rig.replace_files(**{BOOT_ID: json.loads(fixture.read_text())["boot_id"]})
    node.gpus[0].set_ras(ue=3)
    rig.start_daemon()
    assert rig.until_finding("gpu.ras", "fail")["message"] == "1 uncorrectable error in umc"
    assert "GPU reset(1) failed" in rig.until_finding("gpu.kernel", "fail")["message"]


def test_renamed_runner_keeps_its_hold(rig, gpu):
    rig.cli("hold", "a", expect=0)
    rig.config.write_text(rig.config.read_text().replace("[runner a]", "[runner new]"))
    rig.reload()
    assert rig.status().runner("new")["held"]
