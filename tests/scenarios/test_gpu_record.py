"""A GPU's own record: its identity, its evidence, `history --gpu`, and their place in a capture."""

import json
import stat
import tarfile
import time

import pytest

from sim.node import put
from support.waiting import wait_until

BOOT_ID = "/proc/sys/kernel/random/boot_id"
BAD_PAGE = "0x00c41a20 : 0x00001000 : R"
BANK_DUMP = "{1}[Hardware Error]: ACA[01/01].STATUS=0xdc2040000000011b"


@pytest.fixture
def gpus(rig):
    gpus = rig.simulate(count=2).gpus
    for number, gpu in enumerate(gpus):
        install(gpu, number + 1)
    return gpus


def install(gpu, part, serial=None):
    put(gpu.pci / "unique_id", f"{0xA000 + part:016x}")
    put(gpu.pci / "serial_number", serial or f"SN-{part}")


def latched(rig):
    return [f["subject"] for f in rig.status()["findings"] if f["latched"]]


def evidence(rig):
    return sorted((rig.state_dir / "evidence").glob("*Z.txt"))


def saves(rig):
    return rig.log.read_text().count("saved the evidence")


def identity(rig, gpu):
    return rig.history("--gpu", gpu.address)["gpu_stays"][-1]["identity"]


def events(rig, gpu):
    return [record.get("event") if record["type"] == "gpu" else record["type"]
            for record in rig.history("--gpu", gpu.address)["records"]]


def reboot(rig, *parts):
    """The history's times are in seconds, and no part is changed within one."""
    rig.stop_daemon()
    second = int(time.time())
    for gpu, part in zip(rig.node.gpus, parts):
        install(gpu, part)
        gpu.set_ras()
    if parts:
        wait_until(lambda: time.time() > second + 1)
    rig.replace_files(**{BOOT_ID: f"boot-{time.time()}\n"})
    rig.start_daemon()


def test_latch_leaves_with_a_part_whose_slot_is_accepted_as_empty(rig, gpus):
    rig.start_daemon()
    gpus[1].set_ras(ue=1)
    wait_until(lambda: latched(rig) and rig.history("--gpu", gpus[1].address)["gpu_stays"])
    gpus[1].unplug()
    rig.until_finding("gpu.inventory", "fail")
    rig.cli("clear", "--accept", expect=0)
    assert rig.restart_daemon()["verdict"] != "unhealthy" and not latched(rig)


def test_latch_saves_evidence_and_the_capture_has_it_without_private_names(rig, gpus):
    sick, sound = gpus
    runner = rig.add_runner("hunter2-runner", ROCR_VISIBLE_DEVICES="0").start()
    rig.start_daemon()
    runner.begin_job().admit().finish()
    job = runner.begin_job(GITHUB_REPOSITORY="hunter2/repo", GITHUB_WORKFLOW="hunter2").admit()
    rig.node.log(f"audit: hunter2 opened /sys/bus/pci/devices/{sick.address}")
    rig.node.log(f"pcieport 0000:00:01.1: AER: Uncorrectable error received from {sick.address}")
    sick.log(BANK_DUMP)
    put(sick.pci / "product_number", "102-G30211-0C")
    put(sick.pci / "ras/gpu_vram_bad_pages", BAD_PAGE)
    sick.set_ras(ue=3)
    wait_until(lambda: saves(rig))
    job.fail("hunter2").finish()

    file, = evidence(rig)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file.parent, file)] == [0o700, 0o600]
    saved = file.read_text()
    for words in (f"gpu.ras has latched on {sick.address}", "Versions: kernel", BANK_DUMP, BAD_PAGE,
                  "serial number SN-1", "umc: 3 uncorrectable", "102-G30211-0C", "AER: Unc",
                  "vbios_version: 113-M3000100-102"):
        assert words in saved

    wait_until(lambda: events(rig, sick)[-2:] == ["latch", "job"])
    assert events(rig, sick).count("job") == 1 and events(rig, sound) == []
    assert len(rig.history("--gpu", sick.address, "--type", "job")["records"]) == 2
    assert "gpu" not in [record["type"] for record in rig.history()["records"]]
    text = rig.cli("history", "--gpu", sick.address[5:], expect=0).stdout
    assert "serial number SN-1, unique id 000000000000a001" in text
    assert "was latched by gpu.ras" in text and "2 jobs" in text and "faults cost 1." in text
    assert "no GPU" in rig.cli("history", "--gpu", "0000:ee:00.0", expect=2).stderr
    assert "PCI address" in rig.cli("history", "--gpu", "first", expect=2).stderr

    rig.restart_daemon()
    assert events(rig, sick).count("latch") == 1 and evidence(rig) == [file]
    rig.stop_daemon()
    with open(rig.state_dir / "history.jsonl", "a") as history:
        print(json.dumps({"type": "recovery", "time": "2100-01-01T00:00:00Z", "event": "failed",
                          "check": "gpu.ras", "detail": "token=hunter2", "cause": "hunter2",
                          "gpus": sick.address}), file=history)
    archive = rig.folder / "capture.tar.gz"
    rig.cli("capture", archive, "--sysroot", rig.sysroot, "--state-dir", rig.state_dir, expect=0)
    assert stat.S_IMODE(archive.stat().st_mode) == 0o600
    with tarfile.open(archive) as tar:
        files = {member.name.split("/", 1)[1]: tar.extractfile(member).read()
                 for member in tar if member.isfile()}
    assert files[f"evidence/{file.name}"].decode() == saved
    for words in "SN-1", "SN-2", "latched by gpu.ras", "a job met a fault", "failed: gpu.ras":
        assert words in files["gpus.txt"].decode()
    assert [name for name, content in files.items() if b"hunter2" in content] == []


@pytest.mark.root
def test_record_follows_the_part_and_a_new_part_starts_clean(rig, gpus):
    left, right = gpus
    rig.start_daemon()
    left.set_ras(ue=1)
    wait_until(lambda: saves(rig) == 1)
    left.set_ras()
    reboot(rig)
    rig.until_verdict("healthy")
    left.set_ras(ue=1)
    wait_until(lambda: saves(rig) == 2)
    assert "only `runner-health clear`" in rig.status().finding(status="fail")["advice"]

    reboot(rig, 3, 2)
    rig.until_verdict("healthy")
    assert identity(rig, left)["serial"] == "SN-3" and events(rig, left) == []
    assert "Cleared 0" in rig.cli("clear", expect=0).stdout

    reboot(rig, 3, 1)
    wait_until(lambda: latched(rig) == [right.address])
    assert "only `runner-health clear`" in rig.status().finding(status="fail")["advice"]
    history = rig.history("--gpu", right.address)
    assert [stay["address"] for stay in history["gpu_stays"]] == [left.address, right.address]
    assert [record["gpu"] for record in history["records"]
            if record["event"] == "latch"][:2] == [left.address] * 2
    assert "Cleared 1" in rig.cli("clear", "--gpu", right.address, expect=0).stdout


def test_test_results_follow_parts_that_change_places(rig, gpus):
    left, right = gpus
    rig.start_daemon()
    wait_until(lambda: identity(rig, left)["serial"])
    rig.stop_daemon()
    state = json.loads((rig.state_dir / "state.json").read_text())
    state["compute"] = {"version": 1, "serial": 1, "gpus": [{"address": left.address, "last": {
        "outcome": "passed", "kind": "deep", "began_usec": 10 ** 15}}]}
    (rig.state_dir / "state.json").write_text(json.dumps(state))
    rig.start_daemon()
    wait_until(lambda: events(rig, left) == ["test_passed"])

    second = int(time.time())
    wait_until(lambda: time.time() > second + 1)
    rig.stop_daemon()
    install(left, 2)
    install(right, 1)
    rig.start_daemon()
    wait_until(lambda: f'gpu_test_passed{{gpu="{right.address}"}} 1' in rig.metrics())
    assert f'gpu_test_passed{{gpu="{left.address}"}}' not in rig.metrics()
    assert (events(rig, left), events(rig, right)) == ([], ["test_passed"])
    assert "passed the deep test" in rig.cli(
        "history", "--gpu", right.address, "--state-dir", rig.state_dir, expect=0).stdout


def test_identity_that_is_shared_or_half_read_moves_nothing(rig, gpus):
    """The dies of an MI250 share a serial number. Without its EEPROM a board gives its unique id
    for one. Virtual functions may share both."""
    left, right = gpus
    install(right, 2, serial="SN-1")
    rig.start_daemon()
    left.set_ras(ue=1)
    wait_until(lambda: latched(rig) == [left.address])
    for change in (lambda: install(left, 1, serial="a001"), lambda: install(right, 1),
                   lambda: put(right.pci / "unique_id", "junk")):
        change()
        rig.restart_daemon()
        rig.until_finding("gpu.ras", "ok", right.address)
        assert latched(rig) == [left.address]
        assert [(identity(rig, gpu)["serial"], int(identity(rig, gpu)["unique_id"], 16))
                for gpu in gpus] == [("SN-1", 0xA001), ("SN-1", 0xA002)]


@pytest.mark.root
def test_driver_that_never_answers_costs_no_evidence_and_old_files_go(rig, gpus):
    put(gpus[0].pci / "product_name", "MI300X")
    rig.hang_reads(gpus[0].pci / "product_name").touch()
    (rig.state_dir / "evidence").mkdir(parents=True)
    for number in range(40):
        (rig.state_dir / f"evidence/29990101T0000{number:02}.000000Z.txt").touch()
    rig.start_daemon()
    for number, gpu in enumerate(gpus, 1):
        gpu.log(BANK_DUMP)
        gpu.set_ras(ue=number)
        wait_until(lambda: saves(rig) == number, 30)
        saved = evidence(rig)[0].read_text()
        assert f"umc: {number} uncorrectable" in saved and saved.count(BANK_DUMP) >= number
    assert "not every GPU could be read" in rig.log.read_text() and len(evidence(rig)) == 32


def test_evidence_that_cannot_be_saved_is_logged_and_the_latch_holds(rig, gpus):
    rig.state_dir.mkdir()
    (rig.state_dir / "evidence").touch()
    rig.start_daemon()
    gpus[0].set_ras(ue=1)
    wait_until(lambda: "cannot save the evidence" in rig.log.read_text())
    assert latched(rig) == [gpus[0].address]
