"""rocm.install, host.clock, host.limits, and a job's own requirements."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sim.node import put


def rocm(report):
    return report.finding("rocm.install", subject="/opt/rocm")


@pytest.mark.parametrize("files, links, version", [
    ({"rocm-6.2.0/.info/version": "6.2.0-66"}, {"rocm": "/opt/rocm-6.2.0"}, "6.2.0"),
    ({"rocm/.info/version": "7.2.4"}, {}, "7.2.4"),
    ({"rocm/core-7.14/.info/version": "7.14.0"}, {"rocm/core": "core-7.14"}, "7.14.0"),
    ({"rocm/.info/version-libs": "5.7.1-98"}, {}, "5.7.1"),
    ({"rocm-6.1.2/lib/libamdhip64.so.6": ""}, {"rocm": "rocm-6.1.2"}, "6.1.2")])
def test_version_in_each_layout(rig, node, files, links, version):
    shutil.rmtree(node.root / "opt")
    assert rocm(rig.check())["status"] == "skip"
    for name, content in files.items():
        put(node.root / "opt" / name, content)
    for name, target in links.items():
        (node.root / "opt" / name).symlink_to(target)
    assert rocm(rig.check())["message"] == f"ROCm {version}"


@pytest.mark.parametrize("wanted, status", [
    ("6.4", "ok"), ("6", "ok"), ("6.4.0", "fail"), ("6.0-6.4", "ok"), ("6.0..6.3", "fail"),
    (">=6.0, <7", "ok"), (">6.4", "fail"), ("<6.10", "ok"), (">= 6.2 != 6.4.1", "fail")])
def test_version_against_the_expected(rig, node, wanted, status):
    rig.configure(f"[rocm]\nversion = {wanted}")
    assert rocm(rig.check())["status"] == status


@pytest.mark.parametrize("wanted", ["six", "6.2.0-66", "6.4-6.0", "6.", ">=6.0,"])
def test_malformed_range_is_refused(rig, wanted):
    rig.configure(f"[rocm]\nversion = {wanted}")
    assert "a version or a range" in rig.cli("config", "--check", expect=2).stderr


def test_half_upgraded_headers(rig, node):
    put(node.install_rocm("5.7.1-98") / "include/hipblas.h", "")
    assert rocm(rig.check())["status"] == "ok"
    prefix = node.install_rocm("6.0.0-91")
    put(prefix / "include/hipblas.h", "")
    assert rocm(rig.check())["status"] == "warn"
    shutil.rmtree(prefix / "include/hipblas")
    rig.configure("[rocm]\nversion = 6")
    finding = rocm(rig.check())
    assert finding["status"] == "fail" and "not at include/hipblas/hipblas.h" in finding["message"]


def test_new_kernel_whose_dkms_driver_did_not_build(rig, node):
    rig.start_daemon()
    rig.stop_daemon()
    (node.sys / "module/amdgpu/version").unlink()
    finding = rig.start_daemon().finding("rocm.install", "warn", "amdgpu")
    assert f"from 6.12.12 to {os.uname().release} (the kernel's own)" in finding["message"]
    rig.cli("clear", "rocm.install", expect=0)
    assert rig.status().troubles() == []


@pytest.mark.parametrize("needs, status, words", [
    ("arch=gfx942,gpus>=2,rocm>=6.0", 0, ""), ("arch=gfx90a|gfx942, vram>=192G, fp8!=none", 0, ""),
    ("arch=gfx950", 1, "needs arch=gfx950, and this runner has gfx942"),
    ("gpus>2", 1, "has 2"), ("rocm>=6.10", 1, "has 6.4.1"), ("vram>=256G", 1, "has 192 GiB"),
    ("framework=2.6.0+rocm6.4.2", 0, ""), ("framework=2.3.0+cu121", 1, "not a ROCm build"),
    ("framework=2.3.0+rocm6.0", 1, "built for ROCm 6.0, and the host has 6.4.1"),
    ("framework=0.9.2+rocm641,framework=6.4.43482-0f2d6", 0, ""), ("rocm>=6.0,<6.4", 1, "rocm<6.4"),
    ("framework=2.3.0a0+gitd2f9472", 1, "torch.version.hip"),
    ("gpu>=2", 2, '"gpus"'), ("gpus>=two", 2, "cannot read"), ("arch>gfx9", 2, "cannot read")])
def test_job_states_its_needs(rig, node, needs, status, words):
    job = rig.add_runner("a", ROCR_VISIBLE_DEVICES="0,1").start().begin_job(GITHUB_ACTIONS="true")
    rig.add_runner("b", ROCR_VISIBLE_DEVICES="2,3,4")
    rig.start_daemon()
    result = job.step(f"{rig.bin}/runner-health env --require '{needs}'")
    assert result.status == status and words in result.output
    assert result.output.startswith("::error title=Job requirement not met::") == (status == 1)
    assert rig.status()["verdict"] == "healthy"


def test_clock_skew_takes_the_runner_offline(rig, node):
    rig.start_daemon()
    rig.until_finding("host.clock", "ok")
    put(node.root / "clock", "behind=0")
    assert "not synchronised" in rig.until_finding("host.clock", "warn", "node")["message"]
    put(node.root / "clock", f"behind={3 * 3600}")
    rig.restart_daemon()
    assert "behind" in rig.until_finding("host.clock", "fail")["message"]


@pytest.mark.root
@pytest.mark.parametrize("path, content, subject, status", [
    ("/proc/meminfo", "MemTotal: 1000000000 kB\nMemAvailable: 100000 kB\n", "memory", "fail"),
    ("/proc/loadavg", "1 1 1 2/4194000 77\n", "pids", "warn")])
def test_host_that_is_running_out(rig, node, path, content, subject, status):
    rig.configure("[host]\nmemory_fail_below = 512MiB")
    rig.replace_files(**{path: content})
    assert rig.check().finding("host.limits", status)["subject"] == subject


@pytest.mark.root
def test_inotify_instances_used_up(rig, node):
    limit = int(Path("/proc/sys/fs/inotify/max_user_instances").read_text())
    script = ("import ctypes, sys\nwhile ctypes.CDLL(None).inotify_init() >= 0: pass\n"
              "print(flush=True); sys.stdin.read()")
    rig.add_runner(uid=4299)
    hog = rig.spawn("prlimit", f"--nofile={limit + 99}", "setpriv", "--reuid=4299", sys.executable,
                    "-c", script, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert hog.stdout.readline()
    finding = rig.check().finding("host.limits", "warn", "inotify")
    assert "fs.inotify.max_user_instances" in finding["advice"] and finding["runners"] == ["a"]
