"""The ways in which the daemon saves work, and that none of them gives a stale answer."""

import errno
import hashlib
import itertools
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from sim.node import GIB, put
from sim.runner import is_alive
from support.machine import cgroup_homes
from support.rig import BUILD
from support.waiting import wait_until


@pytest.fixture
def runner(rig, node):
    rig.configure("[daemon]\ninterval = 1h")
    rig.leave_listeners_running()
    return rig.add_runner(ROCR_VISIBLE_DEVICES="0,1").start()


def test_started_hook_sees_what_is_newer_than_the_last_round(rig, node, runner):
    rig.start_daemon()
    node.gpus[1].set_on_bus(False)
    result = runner.begin_job().started()
    assert result.status == 1 and "gpu.inventory: 0000:26:00.0" in result.output


def test_started_hook_goes_by_a_new_config(rig, runner):
    rig.start_daemon()
    rig.configure("[docker]\nrequired = yes\ntimeout = 1s")
    rig.reload()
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


@pytest.mark.root
@pytest.mark.parametrize("keeper", "ab")
def test_job_is_cleaned_up_after_though_a_neighbour_has_lost_their_engine(rig, node, keeper):
    rig.configure("[daemon]\ninterval = 1h")
    rig.leave_listeners_running()
    engine, users = rig.add_engine(), {"a": 2001, "b": 2002}
    runners = {name: rig.add_runner(name, uid, DOCKER_HOST=engine.host).start()
               for name, uid in users.items()}
    rig.start_daemon()
    rig.cli("clear", expect=0)
    job = runners[keeper].begin_job().admit()
    engine.add_container("left", job.labels)
    os.chown(engine.path, users[keeper], 0)
    engine.path.chmod(0o600)
    job.finish()
    assert not engine.names() and rig.until_records()[0]["outcome"] == "leaked"
    assert rig.status().finding("docker.leftovers", subject=keeper)["status"] == "ok"
    # The neighbour is not asked again on the strength of its old ping.
    assert rig.log.read_text().count(f"docker.leftovers unknown: {keeper}") <= 1


@pytest.mark.root
@pytest.mark.parametrize("busy", "ab")
def test_job_that_has_outlived_its_listener_keeps_its_container_on_a_shared_engine(rig, node, busy):
    engine = rig.add_engine()
    runners = {name: rig.add_runner(name, uid, DOCKER_HOST=engine.host).start()
               for name, uid in (("a", 2001), ("b", 2002))}
    job = runners[busy].begin_job()
    engine.add_container("service", {runners[busy].docker_label: ""})
    os.kill(runners[busy].listener.pid, signal.SIGKILL)
    assert len(rig.check().findings("docker.leftovers", "ok")) == 2
    job.end()
    assert rig.check().finding("docker.leftovers", "warn")["runners"] == [busy]


def test_advice_on_a_failed_open_follows_the_kernel_log_without_a_new_sample(rig, node):
    rig.configure("[daemon]\ninterval = 1h")
    node.set_kfd_device(open_error=errno.EINVAL)
    rig.start_daemon()
    assert "no reset" in rig.until_finding("gpu.open", "fail")["advice"]
    node.gpus[0].log("GPU reset begin!")
    rig.until(lambda report: "being reset" in report.finding("gpu.open", "fail")["advice"])


@pytest.mark.root
def test_job_is_cleaned_up_after_though_their_engine_has_left_a_neighbours_mounts(rig, node):
    rig.configure("[daemon]\ninterval = 1h")
    rig.leave_listeners_running()
    (rig.folder / "run").mkdir()
    engine = rig.add_engine("run/docker.sock")
    neighbour = rig.add_runner("a", 2001, DOCKER_HOST=engine.host).start(prefix=["unshare", "-m"])
    runner = rig.add_runner("b", 2002, DOCKER_HOST=engine.host).start()
    rig.start_daemon()
    rig.cli("clear", expect=0)
    job = runner.begin_job().admit()
    engine.add_container("left", job.labels)
    subprocess.run(["nsenter", "-t", str(neighbour.listener.pid), "-m",
                    "mount", "-t", "tmpfs", "test", rig.folder / "run"], check=True)
    job.finish()
    assert not engine.names() and rig.until_records()[0]["outcome"] == "leaked"


def test_hook_still_finds_a_graphics_program_that_came_after_the_start(rig, node):
    rig.configure("[daemon]\ninterval = 1s")
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="0").start()
    rig.start_daemon()
    gpu = node.gpus[7]
    pid = rig.spawn("sh", "-c", f"exec sleep 600 7<{gpu.render_node()}").pid
    put(node.root / f"proc/{pid}/fdinfo/7",
        f"drm-pdev:\t{gpu.address}\ndrm-memory-vram:\t{20 << 20} KiB")
    gpu.leak(20 * GIB)
    rig.until(lambda report: f"pid {pid}" in str(report.troubles()))
    runner.begin_job().admit()
    assert f"pid {pid}" in str(rig.status().troubles())


@pytest.mark.root
def test_runner_with_mounts_of_its_own_reaches_the_remote_engine_of_its_context(rig, node):
    engine = rig.add_engine(tcp=True)
    meta = rig.folder / "docker/contexts/meta" / hashlib.sha256(b"far").hexdigest() / "meta.json"
    put(meta, json.dumps({"Endpoints": {"docker": {"Host": engine.host}}}))
    put(rig.folder / "docker/config.json", '{"currentContext": "far"}')
    rig.configure("[daemon]\ninterval = 1h")
    runner = rig.add_runner(DOCKER_CONFIG=rig.folder / "docker").start(prefix=["unshare", "-m"])
    rig.start_daemon()
    rig.until_finding("docker.engine", "ok")
    rig.until_finding("docker.leftovers", "ok")

    # A header this long ends the probe, which then no longer tells that the engine is remote.
    engine.api = "1" * 200_000
    engine.requests.clear()
    runner.begin_job().admit()
    assert rig.status().finding("docker.engine")["status"] == "unknown"
    assert len(engine.requests) < 10


def test_job_starts_though_its_probes_are_begun_anew_without_end(rig, node):
    rig.configure("[daemon]\nprobe_timeout = 1s\n[docker]\ntimeout = 1s\n"
                  "[checks]\ndocker.engine = warn")
    engine = rig.add_engine()
    runner = rig.add_runner(DOCKER_HOST=engine.host).start()
    rig.start_daemon()
    job, plain, numbers = runner.begin_job(), engine.answer, itertools.count()

    def answer_after_a_change(method, path, query):
        runner.set_env(NUMBER=next(numbers))
        time.sleep(0.5)  # So that a round sees the change first.
        return plain(method, path, query)
    engine.answer = answer_after_a_change
    job.admit().finish()
    engine.answer = plain


def test_busy_gpu_is_asked_only_for_its_table_and_its_heat_still_shows(rig, node):
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="0").start()
    rig.start_daemon()
    gpu = node.gpus[0]
    gpu.hold(runner.begin_job().admit().spawn(), 100 * GIB)
    gpu.set_metrics(busy=100, gfxclk=2100, hotspot=101)
    assert "101 C" in rig.until_finding("gpu.sensors", "warn", gpu.address)["message"]
    wait_until(lambda: " 101\n" in rig.metrics())


@pytest.fixture
def job_in_cgroup(rig, node):
    """A job, and a function that starts a process of its outside its runner's cgroup."""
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

    def spawn_outside():
        pid = job.spawn(detached=True)
        for home in homes:
            (home.parent / "cgroup.procs").write_text(str(pid))
        return pid
    return job, spawn_outside


@pytest.mark.root
def test_hook_waits_for_a_gpus_holder_outside_the_runners_cgroup(rig, node, job_in_cgroup):
    job, spawn_outside = job_in_cgroup
    rig.occupy(node.gpus[0], far := spawn_outside(), 50 * GIB)
    assert f"process {far} " in str(job.finish()) and not is_alive(far)


@pytest.mark.root
def test_leftover_in_the_runners_cgroup_and_one_outside_it_both_go_at_once(rig, job_in_cgroup):
    job, spawn_outside = job_in_cgroup
    near, far = job.spawn(detached=True), spawn_outside()
    job.finish()
    assert not is_alive(near) and not is_alive(far)


@pytest.mark.unsanitized
def test_no_program_loads_curl_or_openssl_until_it_needs_them(rig, runner):
    rig.start_daemon()
    mapped = Path(f"/proc/{rig.daemon.pid}/maps").read_text() + subprocess.run(
        ["ldd", BUILD / "runner-health"], capture_output=True, text=True, check=True).stdout
    assert "libjansson" in mapped and "libcurl" not in mapped and "libcrypto" not in mapped


def test_runner_that_is_out_does_not_wait_for_the_next_round_to_return(rig, node):
    rig.configure("[daemon]\ninterval = 1h\nrecover_samples = 1")
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="0").start()
    node.gpus[0].leak(50 * GIB)
    rig.start_daemon()
    runner.listener.wait(20)
    wait_until(lambda: not rig.daemon_children())
    node.gpus[0].leak(0)
    rig.until_verdict("healthy")
