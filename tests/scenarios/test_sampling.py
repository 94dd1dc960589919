"""The ways in which the daemon saves work, and that none of them gives a stale answer."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from sim import strain
from sim.node import GIB
from sim.runner import is_alive
from support.machine import cgroup_homes
from support.rig import BUILD
from support.waiting import wait_until


def spares(rig):
    return wait_until(lambda: (pids := rig.daemon_children(spare=True))[1:] and pids)


@pytest.fixture
def runner(rig, node):
    rig.configure("[daemon]\ninterval = 1h")
    rig.leave_listeners_running()
    return rig.add_runner(ROCR_VISIBLE_DEVICES="0,1").start()


def test_started_hook_uses_up_the_spare_children_and_sees_what_is_newer(rig, node, runner):
    dials = strain.attach(rig)
    rig.start_daemon()
    first = spares(rig)
    node.gpus[1].set_on_bus(False)
    dials.fork = strain.ALWAYS
    hook = runner.begin_job().begin_started()
    wait_until(lambda: not any(map(is_alive, first)))
    dials.fork = 0
    result = hook()
    assert result.status == 1 and "gpu.inventory: 0000:26:00.0" in result.output


def test_spare_children_that_are_killed_cost_no_job(rig, runner):
    rig.start_daemon()
    for pid in spares(rig):
        os.kill(pid, signal.SIGKILL)
    assert runner.begin_job().admit().finish()
    assert spares(rig)


def test_spare_children_know_of_a_new_config(rig, runner):
    rig.start_daemon()
    before = spares(rig)
    rig.configure("[docker]\nrequired = yes\ntimeout = 1s")
    rig.reload()
    wait_until(lambda: not any(map(is_alive, before)))
    spares(rig)
    assert "docker.engine" in runner.begin_job().started().output


def test_runners_that_share_an_engine_have_it_list_its_containers_once(rig, node):
    engine = rig.add_engine()
    for name in "abcd":
        rig.add_runner(name, DOCKER_HOST=engine.host).start()
    rig.configure("[daemon]\ninterval = 1h")
    rig.start_daemon()
    rig.cli("clear", expect=0)
    engine.requests.clear()
    rig.cli("clear", expect=0)
    assert len(rig.status().findings("docker.leftovers", "ok")) == 4
    assert sum("/containers/json" in path for path in engine.requests) == 1


def test_busy_gpu_is_asked_only_for_its_table_and_its_heat_still_shows(rig, node):
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="0").start()
    rig.start_daemon()
    gpu = node.gpus[0]
    gpu.hold(runner.begin_job().admit().spawn(), 100 * GIB)
    gpu.set_metrics(busy=100, gfxclk=2100, hotspot=101)
    assert "101 C" in rig.until_finding("gpu.sensors", "warn", gpu.address)["message"]
    wait_until(lambda: " 101\n" in rig.metrics())


@pytest.mark.root
def test_leftover_in_the_runners_cgroup_goes_at_once_and_one_outside_it_with_a_round(rig, node):
    homes = cgroup_homes(rig.folder.name)
    for home in homes:
        home.mkdir()
        rig.cleanups.callback(wait_until, lambda home=home: subprocess.run(
            ["rmdir", home], capture_output=True).returncode == 0)
    enter = "".join(f"echo $$ >{home}/cgroup.procs; " for home in homes)
    runner = rig.add_runner().start(prefix=["sh", "-c", f'{enter}exec "$@"', "sh"])
    rig.configure("[daemon]\ninterval = 1h")
    rig.start_daemon()
    job = runner.begin_job().admit()
    near, far = job.spawn(detached=True), job.spawn(detached=True)
    for home in homes:
        (home.parent / "cgroup.procs").write_text(str(far))
    job.finish()
    assert not is_alive(near) and is_alive(far)
    rig.configure("[daemon]\ninterval = 100ms")
    rig.reload()
    wait_until(lambda: not is_alive(far))


@pytest.mark.unsanitized
def test_no_program_loads_curl_or_openssl_until_it_needs_them(rig, runner):
    rig.start_daemon()
    mapped = Path(f"/proc/{rig.daemon.pid}/maps").read_text() + subprocess.run(
        ["ldd", BUILD / "runner-health"], capture_output=True, text=True, check=True).stdout
    assert "libjansson" in mapped and "libcurl" not in mapped and "libcrypto" not in mapped
