"""gpu.memory: whose VRAM is it?"""

import shutil
from pathlib import Path

import pytest

from sim.node import GIB, put
from support.waiting import wait_until


@pytest.fixture
def pair(rig, node):
    return [rig.add_runner(name, ROCR_VISIBLE_DEVICES=devices).start()
            for name, devices in (("a", "0,1"), ("b", "2,3"))]


def test_live_job_is_never_a_fault(rig, node, pair):
    job = pair[0].begin_job()
    node.gpus[0].hold(job.spawn(), 190 * GIB)
    node.gpus[1].hold(job.spawn(detached=True), 150 * GIB)
    node.gpus[1].leak(20 * GIB)
    assert rig.check().troubles() == []


def test_server_from_a_dead_job_is_named(rig, node, pair):
    job = pair[0].begin_job()
    pid = job.spawn(detached=True)
    job.end()
    node.gpus[1].hold(pid, 168 * GIB)
    report = rig.check()
    finding = report.finding("gpu.memory", "fail", node.gpus[1].address)
    assert finding["message"] == f"168 GiB held by pid {pid} (sleep), left by run 101"
    assert report.verdicts() == {"a": "unhealthy", "b": "healthy"}


def test_holder_from_before_the_job_is_not_the_jobs(rig, node, pair):
    stranger = rig.spawn("sleep", "60")
    rig.check()  # Start times are known only to a clock tick.
    pair[0].begin_job()
    node.gpus[0].hold(stranger.pid, 50 * GIB)
    assert "belongs to no running job" in rig.check().finding("gpu.memory", "fail")["message"]


def test_ownerless_vram(rig, node):
    node.gpus[0].leak(28 * GIB)
    finding = rig.check().finding("gpu.memory", "fail")
    assert finding["message"] == "28 GiB of 192 GiB is in use, and no process holds it"


@pytest.mark.parametrize("detached", [False, True])
def test_one_gpu_job_that_uses_a_neighbours_is_named_and_left(rig, node, pair, detached):
    node.gpus[2].hold(pair[0].begin_job().spawn(detached), 16 * GIB)
    report = rig.check()
    finding = report.finding("gpu.memory", "warn")
    assert "live job on runner a" in finding["message"] and finding["runners"] == ["b"]
    assert report["verdict"] == "healthy"


def test_idle_gpu_and_a_monitor_with_kfd_open_are_not_busy(rig, node):
    rig.configure("[gpu]\nvram_held_above = 0")
    node.gpus[0].hold(rig.spawn("sleep", "60").pid, 0)
    assert rig.check().troubles() == []


def test_orphan_with_only_a_queue_is_a_warning(rig, node):
    pid = rig.spawn("sleep", "60").pid
    node.gpus[0].hold(pid, 0)
    put(node.kfd / f"proc/{pid}/queues/0/gpuid", str(node.gpus[5].gpu_id()).encode())
    assert rig.check().finding("gpu.memory", "warn")["subject"] == node.gpus[5].address


def test_holder_counts_only_against_its_partition(rig):
    node = rig.simulate("mi300x-cpx")
    rig.add_runner("a", ROCR_VISIBLE_DEVICES="0,1,2,3")
    rig.add_runner("b", ROCR_VISIBLE_DEVICES="4,5,6,7")
    node.gpus[0].hold(rig.spawn("sleep", "60").pid, 20 * GIB, partition=6)
    node.gpus[0].hold(rig.spawn("sleep", "60").pid, 4 << 20, partition=1)
    assert rig.check().verdicts() == {"a": "healthy", "b": "unhealthy"}


def test_mi300a_is_judged_by_its_holders(rig):
    node = rig.simulate("mi300a")
    node.gpus[2].hold(rig.spawn("sleep", "60").pid, 90 * GIB)
    assert rig.check().finding("gpu.memory", "fail")["subject"] == "0002:02:00.0"


def test_process_name_stays_text_in_a_job_log(rig, node):
    program = bytes(rig.folder) + b"/##[error]\x1b\n\xff%"
    shutil.copy(shutil.which("sleep"), program)
    holder = rig.spawn("sleep", "60", executable=program)
    runner = rig.add_runner().start()
    rig.start_daemon()
    node.gpus[0].hold(holder.pid, 50 * GIB)

    lines = runner.begin_job().started().output.splitlines()
    assert [line for line in lines if "##[" in line or "\x1b" in line] == []
    assert all(line.startswith("runner-health: ") for line in lines[:-1])
    assert lines[-1].startswith("::error ") and "(## [error]???%25)" in lines[-1]


@pytest.mark.root
def test_holders_that_cannot_be_read_are_no_pass(rig, node):
    node.gpus[0].hold(rig.spawn("sleep", "60").pid, 0)
    rig.configure("[daemon]\nprobe_timeout = 1s")
    rig.hang_reads(next(node.kfd.glob("proc/*/vram_1000"))).touch()
    assert "vram_1000" in rig.check().finding("gpu.memory", "unknown", "0000:05:00.0")["message"]


@pytest.mark.parametrize("detached", [False, True])
def test_neighbours_job_that_fills_a_gpu_fails_only_its_owner(rig, node, pair, detached):
    node.gpus[2].hold(pair[0].begin_job().spawn(detached), 150 * GIB)
    assert rig.check().verdicts() == {"a": "healthy", "b": "unhealthy"}


@pytest.mark.parametrize("a, b, verdict", [
    ("0", "0", "healthy"), (None, None, "healthy"), (None, "0", "unhealthy")])
def test_only_runners_that_were_given_a_gpu_to_share_may_fill_it(rig, node, a, b, verdict):
    job = rig.add_runner("a", ROCR_VISIBLE_DEVICES=a).start().begin_job()
    rig.add_runner("b", ROCR_VISIBLE_DEVICES=b)
    node.gpus[0].hold(job.spawn(), 150 * GIB)
    assert rig.check().verdicts() == {"a": "healthy", "b": verdict}


def test_runner_that_names_no_gpus_excuses_only_what_its_job_holds(rig, node):
    job = rig.add_runner().start().begin_job()
    for gpu in node.gpus[:2]:
        gpu.hold(job.spawn(), 100 * GIB)
    node.gpus[0].leak(3 * GIB)
    node.gpus[1].leak(50 * GIB)
    node.gpus[2].leak(50 * GIB)
    node.gpus[3].hold(rig.spawn("sleep", "60").pid, 50 * GIB)
    assert [f["subject"] for f in rig.check().troubles()] == [g.address for g in node.gpus[1:4]]


def test_graphics_client_is_a_holder_too(rig, node):
    gpu, job = node.gpus[0], rig.add_runner().start().begin_job()
    pid = job.spawn(command=f"sleep 600 7<{gpu.render_node()}")
    # As amdgpu_show_fdinfo() prints it.
    put(node.root / f"proc/{pid}/fdinfo/7",
        f"drm-driver:\tamdgpu\ndrm-pdev:\t{gpu.address}\ndrm-memory-vram:\t{20 << 20} KiB")
    gpu.leak(20 * GIB)
    assert rig.check().troubles() == []
    job.end()
    assert f"20 GiB held by pid {pid}" in rig.check().finding("gpu.memory", "fail")["message"]


@pytest.mark.parametrize("state", ["zombie", pytest.param("stuck", marks=pytest.mark.root)])
def test_no_signal_is_advised_where_none_can_work(rig, node, state):
    if state == "zombie":
        holder = rig.spawn("true")
        wait_until(lambda: ") Z " in Path(f"/proc/{holder.pid}/stat").read_text())
    else:
        (path := rig.folder / "stuck").write_text("1")
        rig.hang_reads(path)
        holder = rig.spawn_stuck(path)
    node.gpus[0].hold(holder.pid, 50 * GIB)
    advice = rig.check().finding("gpu.memory", "fail")["advice"]
    assert "kill" not in advice and "power-cycle" in advice
