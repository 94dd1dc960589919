"""gpu.ras, gpu.link, gpu.sensors, gpu.partition and gpu.tuning."""

import itertools
import re
import struct
import subprocess

import pytest

from sim import metrics
from sim.node import put, put_all
from support.waiting import wait_until


@pytest.fixture
def gpu(node):
    return node.gpus[2]


def only_trouble(report, check, status, gpu):
    assert [(f["check"], f["status"], f["subject"]) for f in report.troubles()] == [
        (check, status, gpu.address)]
    return report.troubles()[0]["message"]


@pytest.mark.parametrize("kind", ["mi210", "mi355x"])
def test_uncorrectable_error_from_before_we_started_counts_until_cleared(rig, kind):
    gpu = rig.simulate(kind).gpus[1]
    gpu.set_ras("gfx", ue=2)
    rig.start_daemon()
    report = rig.until(lambda report: any(finding["latched"] for finding in report["findings"]))
    assert only_trouble(report, "gpu.ras", "fail", gpu) == "2 uncorrectable errors in gfx"
    assert "is healthy" in rig.cli("clear", "gpu.ras").stdout
    assert rig.restart_daemon().troubles() == []

    gpu.set_ras("gfx", ue=0, ce=7)  # The driver was loaded again.
    rig.until(lambda report: "7 corrected" in str(report.findings("gpu.ras")))
    gpu.set_ras("gfx", ue=1)
    assert rig.until_finding("gpu.ras", "fail")["message"] == "1 uncorrectable error in gfx"


def pages(flags):
    return "".join(f"0x{n:08x} : 0x00001000 : {flag}\n" for n, flag in enumerate(flags)).encode()


@pytest.mark.parametrize("name, content, status, words", [
    ("umc_err_count", "ue: 0\nce: 0\nde: 3", "warn", "3 deferred errors in umc"),
    ("umc_err_count", "Query currently inaccessible", "unknown", "busy"),
    ("umc_err_count", b"", "unknown", "empty"),
    ("gpu_vram_bad_pages", pages("R" * 200), "warn", "200 pages"),
    ("gpu_vram_bad_pages", pages("RP"), "warn", "await retirement"),
    ("gpu_vram_bad_pages", pages("R" * 200 + "F"), "fail", "could not be retired")], ids=range(6))
def test_ras_files(rig, gpu, name, content, status, words):
    put(gpu.pci / "ras" / name, content)
    assert words in only_trouble(rig.check(), "gpu.ras", status, gpu)


def test_old_corrected_errors_are_fine_and_a_stream_is_not(rig, gpu):
    gpu.set_ras(ce=90000)
    gpu.set_aer(gpu.slot, correctable=90000, nonfatal=4)
    put(gpu.pci / "ras/gpu_vram_bad_pages", pages("RRR"))
    assert rig.start_daemon().troubles() == []
    for state, status in ("suspended", "skip"), ("active", "ok"):
        put(gpu.pci / "power/runtime_status", state)
        rig.until_finding("gpu.ras", status, gpu.address)
    gpu.set_ras(ce=90500)
    assert "500 corrected errors" in rig.until_finding("gpu.ras", "warn")["message"]


@pytest.mark.parametrize("change, status, words", [
    (lambda gpu: gpu.set_aer(gpu.port, fatal=1), "fail", "1 fatal PCIe error"),
    (lambda gpu: gpu.set_aer(gpu.slot, nonfatal=2), "warn", "2 uncorrected"),
    (lambda gpu: gpu.set_aer(gpu.slot, correctable=30000), "warn", "30000 corrected PCIe"),
    (lambda gpu: gpu.set_metrics(replays=30000), "warn", "30000 PCIe replays")])
def test_errors_on_the_link(rig, gpu, change, status, words):
    rig.start_daemon()
    rig.cli("clear", expect=0)
    change(gpu)
    assert words in rig.until_finding("gpu.link", status, gpu.address)["message"]


@pytest.mark.parametrize("files", [
    {"current_link_width": 8}, {"current_link_speed": "8.0 GT/s PCIe"}])
def test_slot_that_trained_low_hides_behind_the_gpus_own_link(rig, gpu, files):
    put_all(gpu.slot, **files)
    assert "can do x16 and 32.0 GT/s" in only_trouble(rig.check(), "gpu.link", "warn", gpu)
    put_all(gpu.port, **{name.replace("current", "max"): value for name, value in files.items()})
    assert rig.check().troubles() == [], "that is all the slot can do"


def test_radeons_link_is_judged_only_under_load(rig):
    gpu = rig.simulate("radeon").gpus[0]
    put_all(gpu.slot, current_link_width=1, current_link_speed="2.5 GT/s PCIe")
    assert rig.check().troubles() == []
    put(gpu.pci / "gpu_busy_percent", 99)
    assert "x1 and 2.5" in only_trouble(rig.check(), "gpu.link", "warn", gpu)


@pytest.mark.parametrize("kind", ["mi325x", "mi350x", "mi355x"])
def test_xgmi_link_down_but_not_the_spare_slot(rig, kind):
    gpu = rig.simulate(kind).gpus[4]
    gpu.set_metrics(xgmi=[0] + [1] * 7)
    assert rig.check().troubles() == []
    gpu.set_metrics(xgmi=[0xFFFF, 1, 1, 0, 1, 1, 1, 1])
    assert only_trouble(rig.check(), "gpu.link", "fail", gpu) == "only 6 of 7 XGMI links are up"
    gpu.set_metrics(xgmi=[1] * 5 + [0xFFFF] * 3)
    assert only_trouble(rig.check(), "gpu.link", "warn", gpu) == "only 5 of 7 XGMI links are up"


def test_builder_agrees_with_the_offsets_of_a_real_mi355x_table():
    table = metrics.build(9, firmware_time=0x1122334455667788)
    assert struct.unpack_from("<Q", table, 544) == (0x1122334455667788,)


@pytest.mark.parametrize("revision, options", [*((r, {}) for r in range(3, 10)),
                                               (9, {"wide_ticks": True})])
def test_each_version_of_gpu_metrics(rig, revision, options):
    gpu = rig.simulate(count=1).gpus[0]
    put(gpu.pci / "gpu_metrics", metrics.build(
        revision, hotspot=71, mem=62, power=333, lanes=16, speed=320, **options))
    (gpu.slot / "current_link_width").unlink()
    report = rig.check()
    assert report.finding("gpu.sensors")["message"] == "junction 71 C, mem 62 C, 333 W"
    assert report.finding("gpu.link")["message"] == "PCIe x16 at 32.0 GT/s, by the firmware"


@pytest.mark.parametrize("table", [metrics.build(5)[:100], metrics.build(9)[:99], b"\xff"])
def test_table_that_is_cut_short_is_not_decoded(rig, table):
    gpu = rig.simulate(count=1).gpus[0]
    put(gpu.pci / "gpu_metrics", table)
    assert "gpu_metrics" in only_trouble(rig.check(), "gpu.sensors", "unknown", gpu)


def test_wild_sample_and_unknown_table_are_no_alarm(rig, node):
    node.gpus[0].set_metrics(hotspot=2112)
    put(node.gpus[0].sensor("junction"), 2112000)
    put(node.gpus[1].pci / "gpu_metrics", struct.pack("<HBB", 120, 1, 77).ljust(120, b"\x7f"))
    assert rig.check().troubles() == []


@pytest.mark.parametrize("kind", ["mi300a", "mi300x", "mi300x-vf"])
def test_sensors_this_hardware_never_had(rig, kind):
    gpu = rig.simulate(kind).gpus[0]
    assert rig.check().finding("gpu.sensors", "ok", gpu.address)["message"] == (
        "junction 45 C, mem 45 C, 140 W")


@pytest.mark.parametrize("content, words", [(b"", "it is empty"), (0, "it reads 0")])
def test_one_gpu_stops_giving_telemetry(rig, gpu, content, words):
    put(gpu.sensor("junction"), content)
    message = only_trouble(rig.check(), "gpu.sensors", "fail", gpu)
    assert "works on the other GPUs" in message and words in message


def test_only_gpu_stops_giving_telemetry_and_is_latched(rig):
    gpu = rig.simulate("mi300x-vf", count=1).gpus[0]
    rig.configure("[daemon]\nlatch_after = 0")
    rig.start_daemon()
    rig.until_finding("gpu.sensors", "ok")
    gpu.sensor("mem").unlink()
    assert "mem sensor used to work" in rig.until_finding("gpu.sensors", "fail")["message"]
    rig.until(lambda report: report.finding("gpu.sensors")["latched"])


def test_firmware_whose_clock_stops(rig, gpu):
    rig.start_daemon()
    rig.cli("clear", expect=0)
    gpu.set_metrics(firmware_time=2)
    assert "frozen" in rig.until_finding("gpu.sensors", "fail", gpu.address)["message"]
    rig.cli("clear", expect=0)
    rig.restart_daemon()
    rig.until_finding("gpu.sensors", "fail", gpu.address)


@pytest.mark.parametrize("celsius, busy, status, words", [
    (101, True, "warn", "throttles at 100 C"), (101, False, "fail", "while idle"),
    (110, True, "fail", "shuts down at 110 C")])
def test_heat_is_sampled_during_jobs_too(rig, gpu, celsius, busy, status, words):
    runner = rig.add_runner().start()
    if busy:
        runner.begin_job()
    rig.start_daemon()
    put(gpu.sensor("junction"), celsius * 1000)
    assert words in rig.until_finding("gpu.sensors", status, gpu.address)["message"]


def set_heat(gpu, celsius):
    put(gpu.sensor("junction"), celsius * 1000)
    gpu.set_metrics(hotspot=celsius, busy=0)


def test_job_is_not_let_onto_a_gpu_that_is_too_hot_while_idle(rig, gpu):
    rig.leave_listeners_running()
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES=gpu.uuid).start()
    rig.start_daemon()
    set_heat(gpu, 105)
    rig.until_finding("gpu.sensors", "fail")
    result = runner.begin_job().started()
    assert result.status == 1 and "105 C while idle" in result.output


@pytest.mark.parametrize("cools", [True, False])
def test_gpu_that_stays_hot_after_its_job_gets_no_next_one(rig, gpu, cools):
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES=gpu.uuid).start()
    rig.start_daemon()
    job = runner.begin_job().admit()
    set_heat(gpu, 105)
    rig.until_finding("gpu.sensors", "warn")
    assert "The node had a fault" not in job.completed().output and runner.state() == "T"
    if cools:
        set_heat(gpu, 60)
    job.end()
    if cools:
        wait_until(lambda: runner.state() == "S")
    else:
        rig.until_state("a", "withdrawn")


@pytest.mark.parametrize("values, words", [
    (lambda n: {"ticks": 100 * n, "hbm_hot": 40 * n, "ppt": 99 * n}, "40% of the time by the m"),
    (lambda n: {"busy": 100, "gfxclk": 132}, "only 132 MHz"), (lambda n: {"power": 990}, "990 W")])
def test_gpu_that_is_held_back(rig, values, words):
    gpu, count = rig.simulate("mi355x").gpus[0], itertools.count(1)
    rig.start_daemon()

    def advance():
        number = next(count)
        gpu.set_metrics(firmware_time=number, **values(number))
        return rig.status().findings("gpu.sensors", "warn")
    assert words in wait_until(advance, pace=0.05)[0]["message"]


@pytest.mark.parametrize("expected, verdict", [("CPX", "healthy"), ("SPX", "unhealthy")])
def test_cpx_mode_is_64_gpus_and_not_none(rig, expected, verdict):
    node = rig.simulate("mi300x-cpx")
    rig.configure(f"[gpu]\ncount = 8\npartition = {expected}")
    report = rig.check()
    assert report["verdict"] == verdict
    assert "CPX" in report.finding("gpu.partition", subject=node.gpus[0].address)["message"]


def test_runners_own_expectation_of_the_memory_mode(rig, node):
    rig.add_runner("a", ROCR_VISIBLE_DEVICES="0", RUNNER_HEALTH_GPU_MEMORY_PARTITION="NPS4")
    rig.add_runner("b", ROCR_VISIBLE_DEVICES="0")
    report = rig.check()
    assert "in NPS1 mode" in report.finding("gpu.partition", "fail")["message"]
    assert report.verdicts() == {"a": "unhealthy", "b": "healthy"}


@pytest.mark.parametrize("from_the_start", [True, False])
def test_missing_partition_counts_only_against_its_runner(rig, from_the_start):
    node = rig.simulate("mi300x-cpx")
    rig.add_runner("a", ROCR_VISIBLE_DEVICES="56,57")
    rig.add_runner("b", ROCR_VISIBLE_DEVICES="62,63")
    if not from_the_start:
        rig.start_daemon()
    node.gpus[7].partitions = 7
    node.write_topology()
    if from_the_start:
        rig.start_daemon()
    assert rig.until_finding("gpu.partition", "fail", node.gpus[7].address)["runners"] == ["b"]
    assert rig.status().verdicts() == {"a": "healthy", "b": "unhealthy"}


@pytest.mark.parametrize("change, words", [
    (lambda gpu: put(gpu.pci / "power_dpm_force_performance_level", "perf_determinism"),
     "perf_determinism, not auto"),
    (lambda gpu: put(gpu.hwmon / "power1_cap", 400000000), "400 W, not 750 W")])
def test_clock_lock_outlives_its_job(rig, gpu, change, words):
    job = rig.add_runner().start().begin_job()
    change(gpu)
    assert rig.check().troubles() == []
    job.end()
    assert words in only_trouble(rig.check(), "gpu.tuning", "warn", gpu)


@pytest.mark.root
def test_forbidden_files_are_never_opened_and_the_daemon_holds_no_gpu(rig, node):
    runner, trace = rig.add_runner().start(), rig.folder / "trace"
    rig.start_daemon()
    tracer = rig.spawn("strace", "-f", "-p", rig.daemon.pid, "-e", "trace=open,openat,execve",
                       "-o", trace, stderr=subprocess.PIPE)
    assert b"attached" in tracer.stderr.readline()
    job = runner.begin_job()
    job.started()
    job.completed()
    rig.cli("clear", expect=0)
    tracer.terminate()
    tracer.wait()

    text = trace.read_text()
    opens = re.findall(r'^(\d+) +open\w*\(.*?"(.*?)"', text, re.M)
    assert "execve" not in text, "no vendor tool can hang us"
    assert any(path.endswith("gpu_metrics") for _, path in opens)
    assert [path for _, path in opens
            if re.search(r"xgmi_error|pcie_bw|cu_occupancy|sdma_\d|caches|credentials", path)] == []
    devices = [(int(pid), path) for pid, path in opens if re.search("dev/(kfd|dri)", path)]
    assert {path for _, path in devices} == {
        "dev/kfd", *(f"dev/dri/renderD{gpu.minors[0]}" for gpu in node.gpus)}
    assert rig.daemon.pid not in {pid for pid, _ in devices}
    for kfd_pid in {pid for pid, path in devices if path == "dev/kfd"}:
        assert f"{kfd_pid} +++ exited with 0" in re.sub(" +", " ", text)


def make_all_wild(gpu):
    gpu.set_metrics(hotspot=511, mem=511)
    for label in "junction", "mem":
        put(gpu.sensor(label), 511000)


@pytest.mark.parametrize("check, status, spoil", [
    ("gpu.partition", "fail", lambda gpu: put(gpu.pci / "current_compute_partition", "UNKNOWN")),
    ("gpu.partition", "fail", lambda gpu: put(gpu.pci / "current_memory_partition", "UNKNOWN")),
    ("gpu.memory", "fail", lambda gpu: put(gpu.pci / "mem_info_vram_total", 0)),
    ("gpu.tuning", "warn", lambda gpu: put(gpu.hwmon / "power1_cap", 0)),
    ("gpu.sensors", "fail", make_all_wild),
    ("gpu.sensors", "warn", lambda gpu: put(gpu.sensor("mem"), 65535000)),
    ("gpu.sensors", "warn", lambda gpu: gpu.set_metrics(busy=0xFFFF)),
    ("gpu.link", "warn", lambda gpu: put(gpu.slot / "current_link_speed", "Unknown")),
    ("gpu.link", "warn", lambda gpu: gpu.set_metrics(xgmi=[0xFFFF] * 8))])
def test_reading_that_turns_to_nonsense_is_not_ok(rig, check, status, spoil):
    gpu = rig.simulate("mi355x", count=2).gpus[1]
    rig.start_daemon()
    rig.until(lambda report: report.findings("gpu.sensors", "ok", gpu.address) and
              report.findings(check, "ok", gpu.address))
    spoil(gpu)
    assert "used to" in rig.until_finding(check, status, gpu.address)["message"]
    gpu.plug_in()
    rig.until_finding(check, "ok", gpu.address)


def test_mode_that_was_never_known_is_no_fault(rig, gpu):
    put_all(gpu.pci, current_compute_partition="UNKNOWN", current_memory_partition="UNKNOWN")
    assert rig.check().troubles() == []


@pytest.mark.parametrize("celsius, counter, status", [
    (42, "socket_hot", "ok"), (42, "hbm_hot", "ok"), (95, "socket_hot", "warn"),
    (42, "prochot", "warn")])
def test_cool_gpu_is_not_throttled_for_heat_all_the_time(rig, celsius, counter, status):
    gpu, count = rig.simulate("mi308x", count=1).gpus[0], itertools.count(1)
    rig.start_daemon()

    def advance():
        """The power shows which table was judged, so that several have been."""
        number = next(count)
        gpu.set_metrics(firmware_time=number, hotspot=celsius, power=200 + number,
                        ticks=1000 * number, **{counter: 1000 * number})
        finding = rig.status().finding("gpu.sensors")
        watts = re.search(r"(\d+) W", finding["message"])
        return (finding["status"] == "warn" or watts and int(watts[1]) > 220) and finding["status"]
    assert wait_until(advance, pace=0.05) == status
