"""Healthy hardware of each kind, simulated and captured, and a machine with none."""

import json
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from sim.node import GIB, KINDS, put
from sim.node import link as make_link
from support.rig import SOURCE, Report

CAPTURES = SOURCE.parent / "shared/captures"


@pytest.mark.parametrize("kind", KINDS)
def test_healthy_hardware_raises_no_alarm(rig, kind):
    node = rig.simulate(kind)
    rig.add_runner().start()
    report = rig.check()
    assert report.troubles() == []
    assert [(g["address"], g["render_minors"]) for g in report["gpus"]] == [
        (gpu.address, gpu.minors) for gpu in node.gpus]
    assert len(report.findings("gpu.open", "ok")) == len(node.gpus) + 1


@pytest.mark.parametrize("kind, count, arch, product, wavefront, fp8, vram", [
    ("mi300x", 8, "gfx942", "MI300X", 64, "fnuz", 206141652992),
    ("mi300x-cpx", 64, "gfx942", "MI300X", 64, "fnuz", 25767706624),
    ("mi300a", 4, "gfx942", "MI300A", 64, "fnuz", 128 * GIB),
    ("mi210", 8, "gfx90a", "MI210", 64, "none", 68702699520),
    ("mi350x", 8, "gfx950", "MI350X", 64, "ocp", 309220868096),
    ("radeon", 1, "gfx1201", "RX9070", 32, "ocp", 17095983104)])
def test_variables_describe_the_hardware(rig, kind, count, arch, product, wavefront, fp8, vram):
    rig.simulate(kind)
    rig.add_runner()
    variables = json.loads(rig.cli("env", "--json", "--sysroot", rig.sysroot, expect=0).stdout)
    assert variables.pop("GPU_FLAG").count("--device=") == count + 1
    assert variables == {
        "RUNNER_GPU_COUNT": str(count), "RUNNER_GPU_ARCH": arch, "RUNNER_GPU_PRODUCT": product,
        "RUNNER_GPU_WAVEFRONT": str(wavefront), "RUNNER_GPU_FP8": fp8,
        "RUNNER_GPU_VRAM_BYTES": str(vram), "RUNNER_GPU_DRIVER": "6.12.12",
        "RUNNER_ROCM_VERSION": "6.4.1"}


def test_libdrm_is_asked_about_each_gpu_and_not_the_first_eight_times(rig, node):
    for gpu in node.gpus:
        gpu.set_device(vram=(10 + gpu.index) * GIB)
    report = rig.check("--only", "gpu.open")
    for gpu in node.gpus:
        assert f"DRM 3.61, {10 + gpu.index} GiB" in report.finding(subject=gpu.address)["message"]


@pytest.mark.root
@pytest.mark.skipif(not shutil.which("rocm-smi"), reason="needs rocm-smi")
@pytest.mark.parametrize("kind", ["mi300x", "mi210", "radeon"])
def test_rocm_smi_reads_the_simulator_as_we_do(rig, kind):
    node = rig.simulate(kind)
    for gpu in node.gpus:
        gpu.leak(gpu.index << 20)
    holder = rig.spawn("sleep", "60")
    node.gpus[0].hold(holder.pid, 3 * GIB)
    script = (f"mount --bind {node.sys} /sys && rocm-smi --showbus --showmeminfo vram --showid "
              "--showuniqueid --showpids --json")
    output = subprocess.run(["unshare", "-m", "sh", "-c", script], capture_output=True, text=True)
    theirs = json.loads(output.stdout)
    report = rig.check()

    assert f", {3 * GIB}, " in theirs.pop("system")[f"PID{holder.pid}"]
    assert f"3 GiB held by pid {holder.pid}" in report.finding("gpu.memory", "fail")["message"]
    assert sorted(
        (card["PCI Bus"].lower(), int(card.get("GPU ID") or card["Device ID"], 16),
         int(card["Unique ID"], 16), int(card["VRAM Total Memory (B)"]),
         int(card["VRAM Total Used Memory (B)"])) for card in theirs.values()
    ) == sorted(
        (gpu["address"], int(gpu["device_id"], 16), int(gpu["uuid"][4:], 16),
         gpu["vram_total_bytes"], gpu["vram_used_bytes"]) for gpu in report["gpus"])


def check_capture(rig, name):
    if not CAPTURES.is_dir():
        pytest.skip("needs the captures of real machines, which are not ours to ship")
    with tarfile.open(CAPTURES / f"{name}.tar.gz") as archive:
        archive.extractall(rig.folder)
    rig.sysroot = rig.folder / name
    return rig.check()


def on_buses(*buses):
    return [f"0000:{bus}:00.0" for bus in buses]


@pytest.mark.parametrize("name, addresses, arch, device, minors, first", [
    ("mi300x-8gpu-cpx", on_buses("05", "27", "47", "65", "85", "a7", "c7", "e5"), "gfx942", "74a1",
     range(128, 191), {"uuid": "GPU-e3aa140f9a5f9e31", "compute_units": 38, "product": "MI300X"}),
    ("mi210-8gpu", on_buses("63", "43", "03", "26", "e3", "c3", "83", "a3"), "gfx90a", "740f",
     range(128, 136), {"uuid": "GPU-1901ead3a2ecd4a6", "compute_units": 104, "product": "MI210"}),
    ("mi300a-4apu", [f"000{domain}:02:00.0" for domain in range(4)], "gfx942", "74a0",
     range(128, 160, 8), {"compute_units": 228, "product": "MI300A"}),
    ("mi300x-spx-one-node", on_buses("26"), "gfx942", "74a1", [0],
     {"uuid": "GPU-4da18c0d44793f03", "compute_units": 304, "memory_bytes": 206141652992}),
    ("mi350x-one-node", on_buses("83"), "gfx950", "75a0", [0],
     {"uuid": "GPU-47d7adbab7939d69", "hive": None, "memory_bytes": 309220868096}),
    ("vega10-2018", on_buses("19"), None, "6860", [128, 129], {"memory_bytes": 17163091968}),
    ("phoenix-apu", on_buses("64"), "gfx1103", "15bf", [128],
     {"uuid": None, "memory_bytes": 31433977856})])
def test_captured_topology(rig, name, addresses, arch, device, minors, first):
    report = check_capture(rig, name)
    gpus = report["gpus"]
    assert [gpu["address"] for gpu in gpus] == addresses
    assert {(gpu["arch"], gpu["device_id"]) for gpu in gpus} == {(arch, device)}
    assert [minor for gpu in gpus for minor in gpu["render_minors"]] == list(minors)
    assert {key: gpus[0][key] for key in first} == first
    assert report.findings(status="fail") == []


@pytest.mark.parametrize("name", ["rx6900xt", "rx9070"])
def test_capture_without_kfd_is_unknown(rig, name):
    report = check_capture(rig, name)
    assert (report["verdict"], report["gpus"]) == ("unknown", [])


def test_machine_without_an_amd_gpu_says_so(rig):
    if any(path.read_text() == "0x1002\n" for path in Path("/sys/bus/pci").glob("*/*/vendor")):
        pytest.skip("this machine has an AMD GPU")
    result = rig.cli("check", expect=1)
    assert re.search(r"^fail +gpu.driver .*this machine has no AMD GPU", result.stdout, re.M)
    report = Report(json.loads(rig.cli("check", "--json").stdout))
    assert [finding["check"] for finding in report.troubles()
            if finding["check"].startswith("gpu.")] == ["gpu.driver"]


@pytest.mark.parametrize("name, card, address, sensors, link", [
    ("rx6900xt", 0, "0000:0c:00.0", "edge 56 C, junction 59 C, mem 54 C, 36 W", "x16 at 16.0"),
    ("rx9070", 1, "0000:03:00.0", "edge 48 C, junction 52 C, mem 72 C, 49 W", "x16 at 16.0"),
    ("phoenix-apu", 1, "0000:64:00.0", "edge 25 C", "")])
def test_captured_device_files_raise_no_alarm(rig, name, card, address, sensors, link):
    """The captures have no bus. With the card on it, and no KFD, the bus says what to look at."""
    check_capture(rig, name)
    device = rig.sysroot / f"sys/class/drm/card{card}/device"
    for attribute, value in ("class", "0x030000"), ("device", "0x7550"):
        if not (device / attribute).exists():
            put(device / attribute, value)
    make_link(rig.sysroot / "sys/bus/pci/devices" / address, device)
    if name != "phoenix-apu":
        put(rig.sysroot / "sys/class/kfd/kfd/topology/nodes/0/properties", "")
        shutil.move(device / "hwmon", rig.folder)
        assert rig.check().finding("gpu.sensors")["message"] == sensors, "by gpu_metrics alone"
        shutil.move(rig.folder / "hwmon", device)

    report = rig.check("--only", "gpu.sensors,gpu.link,gpu.ras,gpu.memory,gpu.partition")
    assert report.findings(status="fail") == report.findings(status="warn") == []
    assert report.finding("gpu.sensors", "ok")["message"].startswith(sensors)
    assert link in report.finding("gpu.link")["message"]
