"""GPUs that answer wrongly or not at all, and what we must not do to one that works."""

import ctypes
import itertools
import os
import threading
from dataclasses import replace

import pytest

from sim import node as sim
from sim.node import GIB, put
from support.waiting import wait_until

IN_OPEN = 0x20


class OpenCounter:
    def __init__(self, rig, path):
        libc = ctypes.CDLL(None)
        self.fd, self.count = libc.inotify_init1(os.O_NONBLOCK), 0
        rig.cleanups.callback(os.close, self.fd)
        assert libc.inotify_add_watch(self.fd, os.fsencode(path), IN_OPEN) >= 0

    def total(self):
        try:
            self.count += len(os.read(self.fd, 65536)) // 16
        except BlockingIOError:
            pass
        return self.count


@pytest.mark.parametrize("kind, index", [("mi300x", 0), ("mi300x", 7), ("mi300x-cpx", 3)])
def test_job_on_any_gpu_sees_no_open_of_kfd_or_of_its_render_node(rig, kind, index):
    node = rig.simulate(kind)
    gpu, idle = node.gpus[index], node.gpus[1]
    job = rig.add_runner("a", section=f"gpus = {gpu.address}").start().begin_job()
    neighbour = rig.add_runner("b", section=f"enrolled = yes\ngpus = {idle.address}").start()
    gpu.hold(pid := job.spawn(), 10 * GIB, partition=gpu.partitions - 1)
    kfd, own, other = (OpenCounter(rig, path) for path in
                       (node.root / "dev/kfd", gpu.render_node(), idle.render_node()))
    rig.start_daemon()
    neighbour.begin_job().admit().finish()
    assert rig.check().troubles() == []
    wait_until(lambda: other.total() >= 6)
    assert (kfd.total(), own.total()) == (0, 0)

    node.release(pid)
    wait_until(lambda: kfd.total() and own.total())


def test_gpu_that_stays_fully_busy_for_nobody(rig, node):
    rig.add_runner("lint").start().begin_job()
    node.gpus[2].set_metrics(busy=100, gfxclk=2100)
    finding = rig.check().finding(status="fail")
    assert finding["subject"] == node.gpus[2].address and "no process uses it" in finding["message"]
    node.gpus[2].hold(rig.spawn("sleep", "60").pid, 1 << 20)
    assert rig.check().findings("gpu.sensors", "fail") == []


FILES = {"gpu.memory": "mem_info_vram_used", "gpu.ras": "ras/umc_err_count",
         "gpu.sensors": "gpu_metrics"}


@pytest.mark.parametrize("how", ["fails", pytest.param("hangs", marks=pytest.mark.root)])
@pytest.mark.parametrize("check", FILES)
def test_read_that_used_to_work_fails_its_gpu_even_after_a_restart(rig, node, check, how):
    rig.configure("[daemon]\nprobe_timeout = 500ms")
    gpu = node.gpus[0]
    path = gpu.pci / FILES[check] if (check, how) != ("gpu.sensors", "hangs") else gpu.sensor("mem")
    content = path.read_bytes()
    flag = rig.hang_reads(path) if how == "hangs" else None
    rig.start_daemon()
    rig.until_finding(check, "ok", gpu.address)
    rig.stop_daemon()
    flag.touch() if flag else put(path, b"")
    rig.start_daemon()
    assert "used to work" in rig.until_finding(check, "fail", gpu.address)["message"]
    flag.unlink() if flag else put(path, content)
    rig.until_verdict("healthy")


def test_switch_of_partition_mode_blocks_and_does_not_latch(rig, node):
    rig.start_daemon()
    rig.until_verdict("healthy")
    node.in_kfd.remove(gpu := node.gpus[7])
    node.write_topology()
    rig.until_finding("gpu.inventory", "fail", gpu.address)
    node.in_kfd.append(gpu)
    gpu.set_mode("CPX", 8)
    rig.until_verdict("healthy")


@pytest.mark.parametrize("revision", [7, 8, 9])
@pytest.mark.parametrize("device_id", [0x74B5, 0x75FF], ids=["known", "unknown"])
def test_guest_that_reads_every_xgmi_link_as_down_is_healthy(rig, monkeypatch, revision, device_id):
    monkeypatch.setitem(sim.KINDS, "vf", replace(sim.KINDS["mi300x-vf"], metrics=revision,
                                                 device_id=device_id))
    for gpu in rig.simulate("vf").gpus:
        gpu.set_metrics(xgmi=[0] * 8)
    assert rig.check().troubles() == []


def test_what_a_guests_host_has_chosen_is_no_trouble(rig):
    gpu = rig.simulate("mi300x-vf").gpus[0]
    put(gpu.hwmon / "power1_cap", 600000000)
    put(gpu.pci / "power_dpm_force_performance_level", "high")
    sim.put_all(gpu.pci / "ras", umc_err_count=b"", **{"umc_err_count.errno": 22})
    sim.put_all(gpu.slot, current_link_width=1)
    put(gpu.pci / "iommu_group/type", "DMA")
    assert rig.check().troubles() == []


@pytest.mark.parametrize("driver, status", [("6.0.5", "ok"), ("6.7.0", "ok"), ("6.8.5", "fail")])
def test_old_driver_calls_every_retired_page_unretirable(rig, node, driver, status):
    node.load_driver(driver)
    put(node.gpus[0].pci / "ras/gpu_vram_bad_pages", "0x00c41a20 : 0x00001000 : F")
    assert rig.check().finding("gpu.ras", subject=node.gpus[0].address)["status"] == status


def test_render_minors_from_192(rig):
    node = rig.simulate(count=10)
    assert node.gpus[9].minors == [200]
    assert len(rig.check().findings("gpu.open", "ok")) == 11


def test_firmware_tells_of_a_narrow_slot_behind_bridges_that_we_do_not_know(rig, node):
    sim.put_all(node.gpus[2].slot, device="0x9999", current_link_width=4)
    node.gpus[2].set_metrics(lanes=4, speed=320)
    assert "trained at x4" in rig.check().finding("gpu.link", "warn")["message"]


@pytest.mark.parametrize("change, words", [
    (lambda gpu, n: gpu.set_metrics(ticks=100 * n, hbm_hot=40 * n), "40% of the time"),
    (lambda gpu, n: gpu.set_metrics(power=990), "990 W"),
    (lambda gpu, n: gpu.set_ras(ce=200 * n), "corrected errors within"),
    (lambda gpu, n: gpu.set_aer(gpu.slot, nonfatal=n), "uncorrected PCIe")])
def test_check_takes_the_second_sample_that_a_fault_needs(rig, change, words):
    gpu, stop = rig.simulate("mi355x").gpus[0], threading.Event()

    def go_on():
        for number in itertools.takewhile(lambda _: not stop.wait(0.02), itertools.count(2)):
            change(gpu, number)

    change(gpu, 1)
    (driver := threading.Thread(target=go_on)).start()
    rig.cleanups.callback(driver.join)
    rig.cleanups.callback(stop.set)
    assert words in rig.check().finding(status="warn")["message"]


HANG = "qcm fence wait loop timeout expired"


@pytest.mark.parametrize("has_queue", [False, True])
def test_stranger_that_opens_a_wedged_gpu_does_not_make_it_healthy(rig, node, has_queue):
    gpu = node.gpus[2]
    gpu.set_metrics(busy=100, gfxclk=2100)
    gpu.log(HANG)
    node.log("later", after=600)
    gpu.hold(rig.spawn("sleep", "60").pid, 2 << 20, has_queue=has_queue)
    failing = {finding["check"] for finding in rig.check().findings(None, "fail", gpu.address)}
    assert failing == ({"gpu.kernel"} if has_queue else {"gpu.kernel", "gpu.sensors"})


def test_wedged_gpu_shows_with_a_table_that_we_cannot_read(rig, node):
    for gpu in node.gpus:
        table = (gpu.pci / "gpu_metrics").read_bytes()
        put(gpu.pci / "gpu_metrics", table[:3] + b"\x0a" + table[4:])
    put(node.gpus[2].pci / "gpu_busy_percent", 100)
    assert rig.check().finding(status="fail")["subject"] == node.gpus[2].address


@pytest.mark.parametrize("hang, recovery", [
    (f"amdgpu: {HANG}", "amdgpu 0000:85:00.0: amdgpu: Queues reset on process python"),
    (f"amdgpu: {HANG}", "amdgpu 0000:85:00.0: amdgpu: GPU reset(1) succeeded!"),
    (f"amdgpu 0000:46:00.0: amdgpu: {HANG}", "[drm] ring gfx timeout, but soft recovered")])
def test_unrelated_recovery_much_later_does_not_end_a_hang(rig, hang, recovery):
    node = rig.simulate("mi300x-vf")
    node.gpus[2].set_metrics(busy=80)
    node.gpus[2].hold(999999, 1 << 20)
    node.log(hang)
    node.log(recovery, after=1200)
    assert rig.check().finding("gpu.kernel", "fail")["subject"] == node.gpus[2].address


def test_guests_hangs_that_name_no_gpu_neither_latch_nor_stop_an_idle_one(rig):
    node = rig.simulate("mi300x-vf")
    node.gpus[2].hold(1, 2 << 20)
    for _ in range(3):
        node.log("amdgpu: Failed to evict process queues", after=300)
    node.log("later", after=61)
    assert rig.check()["verdict"] == "healthy"


def test_teardown_that_logs_now_and_then_is_one_episode(rig, node):
    node.gpus[1].log(*["MES(0) failed to respond to msg=REMOVE_QUEUE"] * 4, after=70)
    node.log("later", after=120)
    assert rig.check()["verdict"] == "healthy"


def test_gpu_that_starts_without_a_vbios_is_healthy(rig, node):
    node.gpus[0].log("Unable to locate a BIOS ROM", level=3)
    node.gpus[0].log("VBIOS image optional, proceeding without VBIOS image")
    assert rig.check().troubles() == []


@pytest.mark.parametrize("count, status", [(1, "fail"), (5, "warn")])
def test_bad_pages_are_read_unless_that_floods_the_log(rig, node, count, status):
    put(node.gpus[0].pci / "ras/gpu_vram_bad_pages", "0x00c41a20 : 0x00001000 : F")
    node.gpus[0].log(*["Failed to save EEPROM table data!"] * count, level=3)
    rig.start_daemon()
    rig.until_finding("gpu.ras", status, node.gpus[0].address)


@pytest.mark.root
def test_every_blocked_task_is_followed(rig, node):
    (path := rig.folder / "stuck").write_text("1")
    rig.hang_reads(path)
    for pid, after in (task := rig.spawn_stuck(path).pid, 0), (task, 123), (99999, 0):
        node.log(f"INFO: task kworker/3:1:{pid} blocked for more than 122 seconds.", after)
        node.log(" amdgpu_vm_fini+0xf1/0x610 [amdgpu]")
    node.log("later", after=0)
    rig.start_daemon()
    rig.until_finding("gpu.kernel", "fail")
    node.log("later", after=200)
    assert rig.restart_daemon().findings("gpu.kernel", "fail")


def test_render_node_of_a_gpu_that_is_full_but_has_no_queue_is_left_alone(rig, node):
    node.gpus[0].hold(rig.spawn("sleep", "60").pid, 190 * GIB, has_queue=False)
    opens = OpenCounter(rig, node.gpus[0].render_node())
    assert rig.check().finding("gpu.open", subject=node.gpus[0].address)["status"] == "skip"
    assert opens.total() == 0


@pytest.mark.parametrize("left", ["core-7.14/.keep", "bin/hipcc"])
def test_what_is_left_of_a_rocm_is_broken(rig, node, left):
    (node.root / "opt/rocm").unlink()
    put(node.root / "opt/rocm" / left, "")
    assert "has no runtime" in rig.check().finding("rocm.install", "warn")["message"]
