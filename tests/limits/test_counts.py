"""How many of each thing a node may have. test_gpu_faults.py has the number of GPUs."""

import json
import uuid

import pytest

from sim.node import put, put_all
from support.waiting import wait_until


def test_runners_that_are_found(rig, node, past):
    for number in range(128 + past):
        rig.add_runner(f"r{number}", section=None).start()
    assert len(rig.check("--only", "runner.env")["runners"]) == 128


def test_partitions(rig, past):
    node = rig.simulate("mi300x-cpx", 32 + past)
    for gpu in node.gpus[32:]:
        gpu.set_mode("SPX", 1)
    assert rig.check("--only", "gpu.driver,gpu.inventory")["verdict"] == (
        ["healthy", "unknown"][past])


def test_processes_on_gpus(rig, node, past):
    """None of them exists, as when the driver is still clearing them away."""
    for pid in range(4_000_000, 4_000_000 + 2048):
        put_all(node.kfd / f"proc/{pid}", **{f"vram_{gpu.gpu_id()}": 4096 for gpu in node.gpus})
    if past:
        put(node.kfd / f"proc/4100000/vram_{node.gpus[0].gpu_id()}", 4096)
    node.gpus[0].leak(28 << 30)
    report = rig.check("--only", "gpu.memory")
    assert ("could not be read" in report.finding("gpu.memory", "fail")["message"]) == past
    assert len(report.findings("gpu.memory", "ok")) == 7


@pytest.mark.parametrize("kind, limit", [("containers", 4096), ("networks", 64)])
def test_leftovers_of_an_engine_all_go_in_the_end(rig, node, kind, limit, past):
    engine = rig.add_engine()
    runner = rig.add_runner(DOCKER_HOST=engine.host).start()
    rig.start_daemon()
    job = runner.begin_job().admit()
    add = engine.add_container if kind == "containers" else engine.add_network
    for number in range(limit + past):
        add(f"left{number}", job.labels)
    job.end()
    wait_until(lambda: not getattr(engine, kind), 240, lambda: len(getattr(engine, kind)))


def test_images(rig, node, past):
    engine = rig.add_engine()
    engine.info["DockerRootDir"] = str(rig.folder)
    for number in range(8192 + past):
        engine.add_image(f"image{number}:latest")
    rig.add_runner(DOCKER_HOST=engine.host).start()
    rig.start_daemon()

    def remembered():
        uses = json.loads((rig.state_dir / "state.json").read_text()).get("image_uses", {})
        return sum(map(len, uses.values()))
    wait_until(lambda: (rig.state_dir / "state.json").exists())
    assert wait_until(remembered, 60) == 8192 and rig.status()["verdict"] == "healthy"


def test_pods_with_logs(rig, node, past):
    for number in range(1024 + past):
        (rig.folder / f"pods/ci_pod{number}_{uuid.uuid4()}").mkdir(parents=True)
    rig.configure(f"[kubernetes]\npods = yes\npod_logs = {rig.folder}/pods\n"
                  f"kubelet_socket = {rig.folder}/none.sock")
    assert rig.check()["verdict"] == "healthy"


def test_kernel_events(rig, past):
    node = rig.simulate()
    node.gpus[0].log("Fatal error during GPU init")
    for number in range(511 + past):
        node.log(f"amdgpu {number + 1:04x}:05:00.0: amdgpu: GPU reset begin!")
    rig.start_daemon()
    assert rig.until_finding("gpu.kernel", "fail", node.gpus[0].address)
    rig.stop_daemon()
    state = json.loads((rig.state_dir / "state.json").read_text())
    assert len(state["kernel_log"]["events"]) == 512
