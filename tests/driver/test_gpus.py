"""The built-in test, and faults that need no runner, on the real driver."""

import re

import pytest

from driver.node import ADDRESSES
from support.rig import Report
from support.rocr import results

pytestmark = pytest.mark.guest


def test_healthy_hive_has_no_trouble_and_passes(guest):
    report = guest.until_verdict("healthy")
    assert [gpu["address"] for gpu in report["gpus"]] == list(ADDRESSES)
    assert [f for f in report.troubles() if f["check"].startswith("gpu")] == []
    assert results(guest.ask("test")) == ["passed", "passed"]


def test_child_that_keeps_its_dead_parents_vram_is_named(guest):
    guest.start_unit("loader", "use-gpu --mib 3000 --then fork")
    child = guest.wait_for(lambda: re.search(r"child (\d+)", guest.run("cat /run/loader.out")))[1]
    report = guest.until(lambda report: any(
        "was forked" in f["message"] for f in report.findings("gpu.memory", "fail")))
    finding = report.finding(status="fail")
    assert finding["subject"] == ADDRESSES[0] and f"`kill {child}`" in finding["advice"]
    guest.run(f"kill {child}")
    guest.until_verdict("healthy")


def test_non_fatal_pcie_error_only_warns(guest):
    # A completion timeout, at the root port, since QEMU passes on none from the GPU.
    guest.monitor("pcie_aer_inject_error port1 0x4000")
    guest.wait_for(lambda: guest.count_in_kernel_log("PCI error: detected callback, state(1)"))
    finding = guest.until_finding("gpu.link", "warn", ADDRESSES[1])
    assert "1 uncorrected PCIe error" in finding["message"]
    assert [f for f in guest.ask("check")["findings"] if f["status"] == "fail"] == []
    assert guest.status()["verdict"] == "healthy"


def test_deep_test_passes_with_the_copy_engines_and_the_peer(guest):
    guest.configure("[compute]\ntimeout = 2min")  # The model's kernels run at this machine's pace.
    reply = guest.ask("test --deep")
    assert results(reply) == ["passed", "passed"]
    for row in reply["gpus"]:
        assert set(row["bytes_per_second"]) == {"memory", "copy", "peers"}


def test_gpu_that_is_busy_does_not_spoil_the_other(guest):
    guest.configure("[compute]\nneeds_idle = gpu")
    guest.start_unit("busy", "use-gpu --mib 1000 --then stay")
    assert results(guest.ask(f"test --gpu {ADDRESSES[1]}")) == ["passed"]
    guest.run("systemctl stop busy")


@pytest.mark.parametrize("fault, result, words", [
    ("wrong", "wrong", "it gave wrong results while computing: 1 of"),
    ("endless", "hung", "it hung while computing")], ids=["wrong", "hung"])
def test_bad_gpu_fails_alone(guest, fault, result, words):
    guest.configure("")
    guest.fault(1, fault)
    assert results(guest.ask("test")) == ["passed", result]
    finding = guest.until_verdict("unhealthy").finding(status="fail")
    assert (finding["check"], finding["subject"]) == ("gpu.compute", ADDRESSES[1])
    assert words in finding["message"]

    guest.fault(1, fault, 0)
    assert results(guest.ask("test")) == ["passed", "passed"]
    guest.run("runner-health clear")
    guest.until_verdict("healthy")


def test_gpu_flag_lets_rocr_start_under_a_rootless_engine(guest):
    """It has no device cgroup, so KFD offers ROCr every GPU of the node."""
    def run_container(flags):
        return guest.run("cd /; runuser -u ci -- env XDG_RUNTIME_DIR=/run/user/2000 podman run "
                         f"--rm --network=none {flags} -v /usr:/usr -v /opt:/opt --rootfs /box "
                         "/usr/local/bin/use-gpu", check=False)

    guest.run("install -d -o ci /box; ln -s usr/lib usr/lib64 /box/; "
              "echo DOCKER_HOST=unix:///run/user/2000/podman/podman.sock >>/home/ci/b/.env; "
              "systemctl start user@2000; systemctl --user -M ci@ start podman.socket")
    flags = guest.wait_for(lambda: "keep-groups" in (
        found := Report(guest.ask("check")).runner("b")["env"].get("GPU_FLAG", "")) and found)
    assert "computed on the first of 1 GPUs" in run_container(flags)
    assert "hsa_init failed" in run_container(
        "--device=/dev/kfd --device=/dev/dri/renderD136 --group-add=keep-groups")


def test_gpu_that_is_lost_leaves_evidence_and_a_record(guest):
    guest.until_verdict("healthy")
    folder = f"/sys/bus/pci/devices/{ADDRESSES[1]}"
    unique_id = guest.run(f"cat {folder}/unique_id").strip()
    guest.write(f"{folder}/remove", "1")
    saved = guest.wait_for(lambda: "as read now" in (text := guest.run(
        "cat /var/lib/runner-health/evidence/*Z.txt", check=False)) and text)
    assert re.search(f"amdgpu {ADDRESSES[1]}: .*finishing device", saved)
    assert f"unique id {unique_id}" in saved and "Versions: kernel 6." in saved
    record = guest.wait_for(lambda: "was latched by" in (text := guest.run(
        f"runner-health history --gpu {ADDRESSES[1]}")) and text)
    assert f"GPU {ADDRESSES[1]}: serial number 0001, unique id {unique_id}" in record
