"""A GPU that the driver could not start: the first cause in the log, and advice that fits it."""

import pytest

FIRMWARE = "Direct firmware load for amdgpu/{}.bin failed with error -2"
GIVING_UP = ("Fatal error during GPU init", "probe with driver amdgpu failed with error -19")
# A line that starts with "[drm" names no GPU, as in Linux 6.12.
EARLY = ("[drm:amdgpu_device_ip_early_init [amdgpu]] *ERROR* early_init of IP block <gfx_v9_4_3> "
         "failed -19")
LATE = "[drm:amdgpu_device_fw_loading [amdgpu]] *ERROR* hw_init of IP block <psp> failed -22"
STARTS = {
    "firmware": ([FIRMWARE.format("psp_13_0_6_cap"), FIRMWARE.format("gc_9_4_3_rlc"), EARLY],
                 "gc_9_4_3_rlc.bin", "firmware package"),
    "address space": (["BAR 0 [mem size 0x4000000000 64bit pref]: failed to assign",
                       "sw_init of IP block <gmc_v9_0> failed -19"], "BAR 0", "Above 4G"),
    "old driver": (["Failed to add gc ip block(GC_HWIP:0x90500)"], "GC_HWIP", "newer"),
    "video BIOS": (["Unable to locate a BIOS ROM"], "BIOS ROM", "video BIOS"),
    "dead hardware": ([FIRMWARE.format("optional"), "PSP create ring failed!", LATE],
                      "PSP create ring", "Power-cycle"),
    "silent firmware": (["atombios stuck in loop for more than 20secs aborting", "gpu post error!"],
                        "atombios stuck", "Power-cycle"),
    "unknown wording": (["the widget is stuck"], "widget", "Power-cycle"),
}


def fail_start(node, gpu, lines):
    gpu.unbind()
    for line in (*lines, *GIVING_UP):
        node.log(line if line.startswith("[drm") else f"amdgpu {gpu.address}: {line}", level=3)


@pytest.mark.parametrize("lines, cause, advice", STARTS.values(), ids=STARTS)
def test_first_cause_is_quoted_with_its_advice(rig, node, lines, cause, advice):
    fail_start(node, node.gpus[1], lines)
    report = rig.check()
    finding = report.finding("gpu.kernel", "fail")
    assert finding["subject"] == node.gpus[1].address
    assert cause in finding["message"].split('"')[1] and advice in finding["advice"]
    assert "gpu.kernel has the cause" in report.finding("gpu.inventory", "fail")["advice"]


def test_each_gpu_has_its_own_cause_and_a_started_gpu_has_none(rig, node):
    node.gpus[0].log(FIRMWARE.format("optional"), level=4)
    node.log(f"[drm] Initialized amdgpu 3.61.0 for {node.gpus[0].address} on minor 1")
    fail_start(node, node.gpus[1], STARTS["firmware"][0])
    fail_start(node, node.gpus[2], [LATE])
    first, second = rig.check().findings("gpu.kernel", "fail")
    assert (first["subject"], second["subject"]) == (node.gpus[1].address, node.gpus[2].address)
    assert "rlc.bin" in first["message"] and "hw_init" in second["message"]


def test_refusal_by_kfd_is_of_the_gpu_whose_start_then_ends(rig, node):
    node.log("kfd kfd: amdgpu: skipped device 1002:74a1, PCI rejects atomics 1<2")
    node.log(f"[drm] Initialized amdgpu 3.61.0 for {node.gpus[1].address} on minor 1", after=1)
    node.log(f"[drm] Initialized amdgpu 3.61.0 for {node.gpus[2].address} on minor 2", after=1)
    finding = rig.check().finding("gpu.kernel", "fail")
    assert finding["subject"] == node.gpus[1].address and "atomics" in finding["advice"]
