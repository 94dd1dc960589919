"""gpu.driver, gpu.inventory and gpu.open, and sysfs files that are not as they should be."""

import errno
import os
from dataclasses import replace

import pytest

from sim.node import GIB, put

EHWPOISON = 133


def test_missing_module_is_told_from_missing_hardware(rig, node):
    node.unload_driver()
    finding = rig.check().finding(status="fail")
    assert finding["check"] == "gpu.driver"
    assert "module is not loaded" in finding["message"] and "8 AMD GPUs" in finding["message"]


def test_gpus_that_fail_to_initialise_at_every_boot(rig, node):
    for gpu in node.gpus:
        gpu.unbind()
    assert "KFD lists no GPU" in rig.check().finding("gpu.driver", "fail")["message"]


def test_one_gpu_on_the_bus_but_not_in_kfd(rig, node):
    node.gpus[3].unbind()
    finding = rig.check().finding("gpu.inventory", "fail", node.gpus[3].address)
    assert "no driver has taken it; 7 of 8" in finding["message"]


def test_three_gpus_of_four_are_not_reported_as_none(rig):
    node = rig.simulate(count=4)
    rig.start_daemon()
    node.gpus[1].unplug()
    finding = rig.until_finding("gpu.inventory", "fail", node.gpus[1].address)
    assert "gone from the PCI bus; 3 of 4" in finding["message"]
    assert rig.check("--state-dir", rig.state_dir).finding("gpu.inventory", "fail")


def test_gpu_that_went_while_the_daemon_was_down_is_missed(rig, node):
    rig.start_daemon()
    rig.stop_daemon()
    node.gpus[7].unplug()
    rig.start_daemon()
    rig.until_finding("gpu.inventory", "fail", node.gpus[7].address)


def test_configured_count_and_architecture(rig):
    rig.simulate("mi210", count=6)
    rig.configure("[gpu]\ncount = 8\narch = gfx942")
    report = rig.check()
    assert report.finding("gpu.inventory", "fail", "node")["message"] == "6 of 8 GPUs are present"
    assert "is gfx90a, but" in report.finding("gpu.inventory", "fail", "0000:05:00.0")["message"]


def test_gpu_off_the_bus_still_looks_perfect_in_kfd(rig, node):
    node.gpus[2].set_on_bus(False)
    report = rig.check()
    assert len(report["gpus"]) == 8
    assert "fallen off" in report.finding("gpu.inventory", "fail", node.gpus[2].address)["message"]


def test_virtual_function_with_all_ones_for_its_ids_is_on_the_bus(rig):
    put(rig.simulate("mi300x-vf").gpus[0].pci / "config", b"\xff\xff\xff\xff\x04\x00\x10\x00")
    assert rig.check().troubles() == []


def test_gpus_that_are_not_for_compute_are_no_fault(rig, node):
    node.add_pci(node.sys / "devices/pci0000:10/0000:10:00.0", 0x1002, 0x74A1, 0x120000, "vfio-pci")
    node.add_pci(node.sys / "devices/pci0000:11/0000:11:00.0", 0x1002, 0x6779, 0x030000)
    node.add_pci(node.sys / "devices/pci0000:11/0000:11:00.1", 0x1002, 0xAA98, 0x040300)
    report = rig.check()
    assert report.troubles() == []
    assert len(report.findings("gpu.inventory", "skip")) == 2


@pytest.mark.parametrize("error, advice", [(errno.EINVAL, "reset"), (EHWPOISON, "fatal")])
def test_kfd_open_fails_without_a_word_of_groups(rig, node, error, advice):
    node.set_kfd_device(open_error=error)
    finding = rig.check().finding("gpu.open", "fail", "/dev/kfd")
    assert os.strerror(error) in finding["message"]
    assert advice in finding["advice"] and "group" not in finding["advice"]


@pytest.mark.parametrize("fault, step", [
    ({"open_error": errno.EIO}, "opening it"), ({"ioctl_error": errno.ENODEV}, "version query"),
    ({"stopped": 1}, "initialisation")])
def test_loaded_module_proves_little(rig, fault, step):
    gpu = rig.simulate("mi300x-cpx").gpus[1]
    gpu.set_device(5, **fault)
    finding = rig.check().finding("gpu.open", "fail", gpu.address)
    assert "renderD141" in finding["message"] and step in finding["message"]


def test_sleeping_radeon_is_not_woken(rig):
    gpu = rig.simulate("radeon").gpus[0]
    put(gpu.pci / "power/runtime_status", "suspended")
    gpu.set_device(open_error=errno.EIO)
    gpu.set_on_bus(False)
    report = rig.check()
    assert report.troubles() == []
    assert "asleep" in report.finding("gpu.open", "skip")["message"]


def spoil(path, how):
    path.unlink()
    if how == "fifo":
        os.mkfifo(path)
    elif how == "folder":
        path.mkdir()
    elif how != "missing":
        path.write_bytes({"empty": b"", "garbage": b"\xff-1 x\n", "huge": b"1" * (8 << 20)}[how])


SPOILS = ["missing", "empty", "garbage", "huge", "fifo", "folder"]


@pytest.mark.parametrize("how", SPOILS)
def test_no_data_is_neither_good_health_nor_bad(rig, node, how):
    spoil(node.gpus[4].pci / "mem_info_vram_used", how)
    report = rig.check()
    assert "mem_info_vram_used" in report.finding("gpu.memory", "unknown")["message"]
    assert len(report.findings("gpu.memory", "ok")) == 7
    assert report.findings(status="fail") == []


@pytest.mark.parametrize("how", SPOILS)
def test_unreadable_topology_makes_the_verdict_unknown(rig, node, how):
    rig.add_runner(ROCR_VISIBLE_DEVICES="7").start()
    spoil(node.kfd / "topology/nodes/4/properties", how)
    report = rig.check()
    assert report["verdict"] == "unknown" and "GPU_FLAG" not in report.runner("a")["env"]
    assert "nodes/4/properties" in report.finding("gpu.inventory", "unknown")["message"]


def test_files_padded_with_nul_bytes_are_read(rig, node):
    put(node.gpus[0].pci / "mem_info_vram_used", f"{GIB}\n".encode().ljust(4096, b"\0"))
    assert rig.check()["gpus"][0]["vram_used_bytes"] == GIB


def test_only_limits_the_findings_and_the_verdict(rig, node):
    node.gpus[0].set_on_bus(False)
    report = rig.check("--only", "gpu.driver,disk")
    assert report["verdict"] == "healthy"
    assert {f["check"] for f in report["findings"]} == {
        "gpu.driver", "disk.space", "disk.inodes", "disk.writable"}
    assert '"gpu.memory"' in rig.cli("check", "--only", "gpu.memroy", expect=2).stderr


@pytest.mark.parametrize("mode, statuses", [("warn", {"ok", "warn"}), ("off", set())])
def test_check_can_be_made_advisory_or_switched_off(rig, node, mode, statuses):
    node.set_kfd_device(open_error=errno.EIO)
    rig.configure(f"[checks]\ngpu.open = {mode}")
    report = rig.check()
    assert report["verdict"] == "healthy"
    assert {finding["status"] for finding in report.findings("gpu.open")} == statuses


def test_unlisted_radeon_that_did_not_start_is_missed_beside_its_twin(rig):
    node = rig.simulate("radeon", count=2)
    for gpu in node.gpus:
        gpu.kind = replace(gpu.kind, device_id=0x73A3)
        gpu.plug_in()
    node.gpus[1].unbind()
    assert rig.check().finding("gpu.inventory", "fail")["subject"] == node.gpus[1].address


def test_runner_that_needs_no_gpu_is_spared_their_faults(rig, node):
    rig.add_runner("cpu", ROCR_VISIBLE_DEVICES="-1", RUNNER_HEALTH_GPU_MIN_PER_RUNNER="0")
    rig.add_runner("gpu")
    node.unload_driver()
    assert rig.check().verdicts() == {"cpu": "healthy", "gpu": "unhealthy"}


@pytest.mark.parametrize("count, verdict", [(64, "healthy"), (65, "unknown")])
def test_limit_on_the_number_of_gpus(rig, count, verdict):
    node = rig.simulate(count=count)
    for address in "0000:00:00.0", "0009:00:00.0", "ffff:ff:00.0":
        other = node.root / "sys/bus/pci/devices" / address
        other.mkdir(exist_ok=True)
        (other / "vendor").write_text("0x8086\n")
    assert rig.check("--only", "gpu.driver,gpu.inventory")["verdict"] == verdict
