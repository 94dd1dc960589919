import errno
import subprocess
import tarfile

import pytest

from sim.node import GIB, put

RUNNERS_OWN = "gpu.access", "gpu.visibility"


def gpu_findings(report):
    return [(f["check"], f["subject"], f["status"], f["message"]) for f in report["findings"]
            if f["check"] not in RUNNERS_OWN]


def capture_and_replay(rig):
    archive = rig.folder / "capture.tar.gz"
    before = rig.check("--only", "gpu,rocm")
    rig.cli("capture", archive, "--sysroot", rig.sysroot, expect=0)
    subprocess.run(["tar", "-xf", archive, "-C", rig.folder], check=True)
    rig.sysroot.rename(rig.folder / "gone")
    rig.sysroot = rig.folder / "runner-health-capture"
    rig.config = rig.sysroot / "runner-health.conf"
    after = rig.check("--only", "gpu,rocm")
    assert after["gpus"] == before["gpus"] and gpu_findings(after) == gpu_findings(before)
    return before, archive


@pytest.mark.parametrize("kind", ["mi300x-cpx", "mi300a", "mi355x", "radeon"])
def test_healthy_node_replays(rig, kind):
    rig.simulate(kind)
    assert capture_and_replay(rig)[0].troubles() == []


def test_sick_node_replays_and_no_secret_is_kept(rig, node):
    gpus = node.gpus
    runner = rig.add_runner(TOKEN="hunter2", GPU_FLAG="-e KEY=hunter2").start()
    (runner.directory / ".credentials").write_text("hunter2")
    rig.configure("[gpu]\npartition = DPX\n[webhook]\nurl = https://ci.example.org/hunter2")
    node.log("audit: password hunter2")
    gpus[0].hold(rig.spawn("sleep", "60", env={"KEY": "hunter2"}).pid, 50 * GIB)
    gpus[1].set_ras(ue=1)
    gpus[2].log(*["SMU: No response"] * 3, "GPU reset(1) failed", after=9)
    gpus[1].log(*["SMU: No response"] * 360, after=10)
    gpus[3].set_device(open_error=errno.EIO)
    gpus[4].set_on_bus(False)
    put(gpus[5].slot / "current_link_width", 4)
    gpus[6].sensor("mem").unlink()
    gpus[6].sensor("mem").mkdir()
    gpus[7].unbind()

    report, archive = capture_and_replay(rig)
    assert {finding["check"][4:] for finding in report.troubles()} >= {
        "memory", "ras", "kernel", "open", "inventory", "link", "sensors", "partition"}
    with tarfile.open(archive) as files:
        assert [member.name for member in files
                if member.isfile() and b"hunter2" in files.extractfile(member).read()] == []
    assert "File exists" in rig.cli("capture", archive, "--sysroot", rig.sysroot, expect=2).stderr


def test_capture_keeps_every_line_of_the_driver_and_the_bridges(rig, node):
    gpu = node.gpus[0]
    kept = ["INFO: task python:99999 blocked for more than 122 seconds.",
            " amdgpu_vm_fini+0xf1/0x610 [amdgpu]", "kfd kfd: amdgpu: added device 1002:74a1",
            f"amdgpu {gpu.address}: a wording that we do not know"]
    for line in "eth0: link up", *kept:
        node.log(line)
    capture_and_replay(rig)
    lines = (rig.sysroot / "dev/kmsg").read_text().splitlines()
    assert [line.split(";", 1)[1] for line in lines][1:-1] == kept
    bridges = (rig.sysroot / "sys/bus/pci/devices" / gpu.address).resolve().parents
    assert [(bridges[n] / "device").read_text() for n in range(3)] == [
        "0x1501\n", "0x1500\n", "0x14ab\n"]
