"""Does what docs/symptoms.md and docs/rollout.md say, and holds their output against the product's.

With -rP, pytest shows the output in full."""

import os
import re
import subprocess
import time

import pytest

from sim.node import MIB, put
from support import rocr
from support.machine import Machine
from support.rig import SOURCE
from support.stage import Stage, examples, missing_from

pytestmark = pytest.mark.root
PAGE = "docs/symptoms.md"
SICK = "0000:26:00.0"


@pytest.fixture
def stage():
    with Stage() as stage:
        yield stage


def assert_shown(stage, heading, page=PAGE):
    assert missing_from(stage.transcript, examples(page, heading)) == []


def test_runner_is_out(stage):
    first, _ = stage.open()
    stage.gpus[1].set_ras(ue=1)
    stage.until_all("withdrawn", first)
    stage.enter("runner-health status", expect=1)
    stage.enter("sudo runner-health ignore gpu.ras --for 4h")
    stage.until_all("idle", first)
    assert_shown(stage, "A runner is out")


def test_disk_is_full(stage):
    shm = stage.sysroot / "dev/shm"
    stage.mount_tmpfs(shm, "size=100m,mode=1777")
    (shm / "shards").write_bytes(bytes(90 * MIB))
    runners = stage.open()
    with open(shm / "shards", "ab") as file:
        file.write(bytes(8 * MIB))
    stage.until_all("withdrawn", *runners)
    stage.until(lambda report: "shards" in report.finding("disk.space", "fail")["advice"])
    stage.enter("runner-health status", expect=1)
    (shm / "shards").unlink()
    stage.until_all("idle", *runners)
    assert_shown(stage, "A disk is full")


def test_tmpfiles_line_removes_the_model_that_no_job_has_read(tmp_path):
    line, = re.findall(r"(?s)```tmpfiles\n(.*?)```", (SOURCE / PAGE).read_text())
    cache, long_ago = tmp_path / "data/huggingface/hub", (time.time() - 31 * 86400,) * 2
    for model in cache / "used", cache / "unused":
        put(model / "blobs/1", "weights")
        (model / "weights").symlink_to("blobs/1")
        for path in model / "blobs/1", model / "weights":
            os.utime(path, long_ago, follow_symlinks=False)
    (cache / "used/weights").read_text()
    put(tmp_path / "etc/tmpfiles.d/models.conf", line)
    subprocess.run(["systemd-tmpfiles", "--root", tmp_path, "--clean", "models.conf"], check=True)
    assert {str(path.relative_to(cache)) for path in cache.rglob("*") if not path.is_dir()} == {
        "used/blobs/1", "used/weights"}


@pytest.mark.rocr
def test_first_test_and_then_a_flaky_gpu(stage):
    driver = rocr.install(stage)
    first, second = stage.open()
    stage.enter("sudo runner-health mode observe")
    stage.enter("sudo runner-health test")
    stage.enter("sudo runner-health mode enforce")
    driver.faults[1] = "wrong"
    stage.enter("sudo runner-health test --deep", expect=1)
    stage.until_all("withdrawn", first)
    stage.until_all("idle", second)
    assert_shown(stage, "2. Test the GPUs", "docs/rollout.md")
    assert_shown(stage, "A GPU is flaky")


def test_was_it_the_node(stage):
    first, second = stage.open()
    stage.show_job_log(second.begin_job(GITHUB_RUN_ID=4710).admit().fail().finish())
    job = first.begin_job(GITHUB_RUN_ID=4711).admit()
    stage.gpus[1].set_ras(ue=1)
    stage.until_finding("gpu.ras", "fail")
    stage.show_job_log(job.fail().finish())
    stage.until_records("--type", "job", count=2)
    stage.enter("sudo runner-health history --run 4711")
    assert_shown(stage, "Was it the node?")


def reboot(stage, change):
    stage.stop_daemon()
    change()
    stage.replace_files(**{"/proc/sys/kernel/random/boot_id": "next\n"})
    assert stage.start_daemon()["held"]


def work_on_without_the_sick_gpu(stage):
    """Steps 1 to 3, on a node with one runner. Returns the runner."""
    runner, = stage.open(None)
    stage.gpus[1].set_ras(ue=1)
    stage.until_all("withdrawn", runner)
    stage.enter(f'sudo runner-health hold --gpu {SICK} --reason "ticket 4711"')
    stage.enter(f"runner-health history --gpu {SICK}")
    stage.enter("sudo runner-health capture")
    lines = stage.enter("runner-health status --all | grep GPU-")
    runner.set_env(ROCR_VISIBLE_DEVICES=",".join(
        line.split()[1] for line in lines.splitlines() if SICK not in line))
    stage.until_all("idle", runner)
    job = runner.begin_job()
    assert job.started().variables["RUNNER_GPU_COUNT"] == "3"
    job.succeed().finish()
    return runner


@pytest.mark.rocr
def test_only_runner_works_on_while_a_gpu_is_returned(stage):
    def swap():
        put(stage.gpus[1].pci / "unique_id", "00000000000000a2")
        put(stage.gpus[1].pci / "serial_number", "692251002202")
        stage.gpus[1].set_ras()

    rocr.install(stage)
    runner = work_on_without_the_sick_gpu(stage)
    stage.enter("sudo runner-health hold")
    reboot(stage, swap)
    runner.set_env(ROCR_VISIBLE_DEVICES=None)
    assert re.search(f"{SICK} +passed", stage.enter("sudo runner-health test --deep"))
    stage.enter(f"sudo runner-health release --gpu {SICK}")
    stage.enter("sudo runner-health release")
    stage.until_all("idle", runner)
    assert len(stage.status().runner(runner.name)["gpus"]) == 4
    assert_shown(stage, "Returning a GPU")


def test_slot_of_a_returned_gpu_stays_empty(stage):
    runner = work_on_without_the_sick_gpu(stage)
    stage.enter("sudo runner-health hold")
    reboot(stage, stage.gpus[1].unplug)
    for line in "release", "clear --accept", f"release --gpu {SICK}":
        stage.enter(f"sudo runner-health {line}")
    stage.until_all("idle", runner)
    report = stage.status()
    assert len(report.runner(runner.name)["gpus"]) == 3 and not report.troubles()


@pytest.mark.rocr
def test_driver_is_upgraded(stage):
    rocr.install(stage)
    runners = stage.open()
    stage.enter('sudo runner-health hold --reason "driver upgrade"')
    reboot(stage, lambda: stage.node.load_driver("6.14.14"))
    stage.enter("sudo runner-health test")
    stage.enter("sudo runner-health release")
    stage.until_all("idle", *runners)
    stage.enter("sudo runner-health clear rocm.install")
    assert not stage.status().troubles()
    assert_shown(stage, "Upgrading the driver")


@pytest.mark.machine
@pytest.mark.runner
def test_rolling_out_and_then_adding_and_removing_a_runner(stage):
    def enter(line):
        script = line.removeprefix("sudo ").replace("/home/ci", str(stage.folder))
        stage.show(f"$ {line}\n{machine.run(script + ' 2>&1').stdout}")

    def start(runner):
        machine.run(f"systemctl -q enable --now {runner.unit}")
        runner.until_event("poll")
        machine.until_state(runner.name, "idle")

    machine = Machine(stage)
    first = machine.add_runner("mi300-a", ROCR_VISIBLE_DEVICES="0,1")
    machine.boot()
    start(first)
    for line in "enroll --all --mode observe", "mode warn", "clean", "mode enforce":
        enter(f"sudo runner-health {line}")

    added = machine.add_runner("mi300-b", ROCR_VISIBLE_DEVICES="2,3")
    machine.run("systemctl daemon-reload")
    enter("sudo runner-health enroll /home/ci/mi300-b")
    start(added)
    enter("sudo runner-health hold mi300-b")
    # What `svc.sh uninstall` and `config.sh remove` do.
    machine.run(f"systemctl -q disable --now {added.unit}; rm /etc/systemd/system/{added.unit} "
                f"{added.directory}/.runner; systemctl daemon-reload")
    enter("sudo runner-health unenroll /home/ci/mi300-b")
    machine.until(lambda report: list(report.verdicts()) == ["mi300-a"]
                  and not report["removed_runners"])
    assert_shown(stage, "1. Enroll the runners", "docs/rollout.md")
    assert_shown(stage, "3. Watch, warn, enforce", "docs/rollout.md")
    assert_shown(stage, "Adding or removing a runner")
