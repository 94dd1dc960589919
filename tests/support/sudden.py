"""Faults that the system tells of as they happen, on a node with one idle runner."""

import subprocess

from sim import uevents
from support.waiting import wait_until


def remove_device(rig, runner, engine):
    gpu = rig.node.gpus[0]
    gpu.unplug()
    uevents.announce("remove", f"/devices/pci0000:00/{gpu.address}", "pci")


def remove_render_node(rig, runner, engine):
    rig.node.gpus[0].render_node().unlink()


def kill_docker(rig, runner, engine):
    engine.stop()


def remount_read_only(rig, runner, engine):
    subprocess.run(["mount", "-o", "remount,ro", runner.directory / "_work"], check=True)


def break_env(rig, runner, engine):
    """A listener keeps the variables that it has read. Our settings count at once."""
    runner.set_env(RUNNER_HEALTH_GPU_ARCH="gfx90a")


FAULTS = {remove_device: "gpu.inventory", remove_render_node: "gpu.access",
          kill_docker: "docker.engine", remount_read_only: "disk.writable",
          break_env: "gpu.inventory"}


def set_scene(rig, interval):
    """Returns the runner and its engine, once nothing is being measured any more."""
    rig.simulate()
    rig.configure(f"[daemon]\ninterval = {interval}")
    engine = rig.add_engine()
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="0,1", DOCKER_HOST=engine.host).start()
    rig.mount_tmpfs(runner.directory / "_work", "size=1G")
    rig.start_daemon()
    rig.until_verdict("healthy")
    # The stream's first bytes have the engine pinged, and once more for the echo.
    wait_until(lambda: any("/events" in path for path in engine.requests))
    wait_until(lambda: sum(path.endswith("/version") for path in engine.requests) >= 3
               and not rig.daemon_children())
    return runner, engine
