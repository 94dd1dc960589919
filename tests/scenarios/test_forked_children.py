"""A child that was forked without exec keeps its parent's KFD process, and so its VRAM, after the
parent has died: kfd_open() gives the file a reference to the process."""

import os
import subprocess
from pathlib import Path

import pytest

from sim.node import GIB, put
from sim.runner import is_alive
from support import rocr
from support.waiting import wait_until

SIZE = 100 * GIB


def with_devices(node, command="sleep 600"):
    """As ROCm leaves them: /dev/kfd, and every GPU's render node from descriptor 7 on."""
    return f"{command} 6<{node.root}/dev/kfd " + " ".join(
        f"{7 + gpu.index}<{gpu.render_node()}" for gpu in node.gpus)


def describe_devices(node, pid, used, region="vram", size=SIZE):
    """As amdgpu_show_fdinfo() prints them. Only the GPU that was used has much memory."""
    wait_until(lambda: os.path.exists(f"/proc/{pid}/fd/{6 + len(node.gpus)}"))
    for gpu in node.gpus:
        sizes = {"vram": 12, "gtt": 2048, **({region: size >> 10} if gpu is used else {})}
        put(node.root / f"proc/{pid}/fdinfo/{7 + gpu.index}",
            f"drm-driver:\tamdgpu\ndrm-pdev:\t{gpu.address}\n" +
            "\n".join(f"drm-memory-{name}:\t{size} KiB" for name, size in sizes.items()))
    return pid


def spawn_heir(rig, node, gpu, region="vram", size=SIZE):
    pid = rig.spawn("bash", "-c", with_devices(node, "exec sleep 600")).pid
    wait_until(lambda: Path(f"/proc/{pid}/comm").read_text() == "sleep\n")
    return describe_devices(node, pid, gpu, region, size)


def dead_pid(rig, is_reaped=True):
    process = rig.spawn("true")
    if is_reaped:
        process.wait()
    wait_until(lambda: not is_alive(process.pid))
    return process.pid


@pytest.mark.parametrize("is_reaped", [True, False], ids=["reaped", "zombie"])
@pytest.mark.parametrize("kind, region", [("mi300x", "vram"), ("mi300a", "gtt")])
def test_every_child_that_keeps_the_memory_is_named(rig, kind, region, is_reaped):
    node, parent = rig.simulate(kind), dead_pid(rig, is_reaped)
    spawn_heir(rig, node, node.gpus[0], region)
    first, second = sorted(spawn_heir(rig, node, node.gpus[1], region) for _ in range(2))
    node.gpus[1].hold(parent, SIZE)
    finding = rig.check().finding("gpu.memory", "fail")
    assert finding["message"].startswith(f"100 GiB held by pid {first} (sleep) and 1 more")
    assert f"forked from pid {parent}" in finding["message"]
    assert f"`kill {first} {second}`" in finding["advice"]


def test_children_are_not_counted_again_as_graphics_clients(rig, node):
    for _ in range(3):
        spawn_heir(rig, node, node.gpus[0])
    node.gpus[0].hold(dead_pid(rig), SIZE)
    node.gpus[0].leak(20 * GIB)
    assert rig.check().finding("gpu.memory", "fail")["message"].startswith("100 GiB held")


def test_child_of_a_living_process_is_no_heir(rig, node):
    parent = rig.spawn("bash", "-c", with_devices(node, "exec") + "; cat <&0 & echo $!; wait",
                       stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    describe_devices(node, int(parent.stdout.readline()), node.gpus[0])
    node.gpus[0].hold(parent.pid, GIB)
    node.gpus[0].hold(dead_pid(rig), SIZE)
    assert "no process holds it" in rig.check().finding("gpu.memory", "fail")["message"]


def test_child_is_the_jobs_while_that_runs_and_is_ended_after_it(rig, node):
    rig.configure("[cleanup]\nprocesses = gpu")
    runner = rig.add_runner().start()
    rig.start_daemon()
    job = runner.begin_job().admit()
    children = [describe_devices(node, job.spawn(True, with_devices(node)), node.gpus[0])
                for _ in range(2)]
    node.gpus[0].hold(dead_pid(rig), SIZE)
    rig.until(lambda report: "with a job running" in
              report.finding("gpu.memory", subject=node.gpus[0].address)["message"])
    assert rig.check().troubles() == []
    job.finish()
    wait_until(lambda: not any(map(is_alive, children)))


@pytest.mark.parametrize("size", [60 * GIB, 20 * GIB, 150 * GIB])
def test_each_dead_parent_has_only_its_own_children(rig, node, size):
    runner, gpu, parent = rig.add_runner().start(), node.gpus[0], dead_pid(rig)
    stranger = spawn_heir(rig, node, gpu, size=size)
    child = describe_devices(node, runner.begin_job().spawn(True, with_devices(node)), gpu,
                             size=40 * GIB)
    gpu.hold(parent, size)
    gpu.hold(dead_pid(rig), 40 * GIB)
    finding = rig.check().finding("gpu.memory", "fail")
    assert finding["message"].startswith(f"{size // GIB} GiB held by pid {stranger} (sleep),")
    assert f"forked from pid {parent}" in finding["message"]
    assert f"`kill {stranger}`" in finding["advice"] and str(child) not in finding["advice"]


def test_job_keeps_its_memory_where_the_kernel_does_not_tell_whose_child_has_it(rig, node):
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="0").start()
    stranger = rig.spawn("bash", "-c", with_devices(node, "exec sleep 600")).pid
    child = runner.begin_job().spawn(True, with_devices(node))
    wait_until(lambda: all(os.path.exists(f"/proc/{pid}/fd/14") for pid in (stranger, child)))
    node.gpus[0].hold(dead_pid(rig), SIZE)
    assert rig.check().findings("gpu.memory", "fail") == []


def test_memory_of_a_dead_process_counts_on_an_apu(rig):
    rig.simulate("mi300a").gpus[0].hold(dead_pid(rig), SIZE)
    assert rig.check().finding("gpu.memory", "fail")["message"] == (
        "100 GiB of 128 GiB is in use, and no process holds it")


@pytest.mark.rocr
def test_child_is_no_teardown_so_other_gpus_are_tested(rig):
    node = rig.simulate(count=2)
    rocr.install(rig)
    rig.configure("[compute]\nenabled = yes")
    spawn_heir(rig, node, node.gpus[0])
    node.gpus[0].hold(dead_pid(rig), SIZE, has_queue=False)
    rig.start_daemon()
    rig.until_finding("gpu.compute", "ok", node.gpus[1].address)
