"""Containers, networks and config.json, against a stand-in for the engine."""

import os
import time

import pytest

from sim.docker import Engine
from sim.node import GIB
from support.waiting import wait_until

# Fixtures: only Docker's systemd driver on cgroup v2 runs for real, in tests/system.
CGROUPS = {
    "v2": "0::/system.slice/docker-{}.scope",
    "v2 cgroupfs": "0::/docker/{}",
    "v1": "12:rdma:/\n11:memory:/docker/{}\n1:name=systemd:/system.slice/containerd.service",
    "rootless": "0::/user.slice/user-0.slice/user@0.service/user.slice/docker-{}.scope",
    "podman": "0::/machine.slice/libpod-{}.scope/container",
}


@pytest.fixture
def engine(rig, node):
    rig.configure("[cleanup]\ngrace = 20s")
    return rig.add_engine()


@pytest.fixture
def pair(rig, engine):
    runners = [rig.add_runner(name, DOCKER_HOST=engine.host, ROCR_VISIBLE_DEVICES=devices).start()
               for name, devices in (("a", "0,1"), ("b", "2,3"))]
    rig.start_daemon()
    return runners


def test_cleanup_does_not_assume_that_it_owns_the_host(rig, engine, pair):
    long_ago = {"Created": int(time.time()) - 60}
    workspace = pair[0].directory / "_work"
    engine.add_container("editor", mount=workspace, **long_ago)
    ours, theirs = (runner.begin_job().admit() for runner in pair)
    for name, labels in ("labelled", ours.labels), ("service", {pair[0].docker_label: ""}):
        engine.add_network(f"{name}-net", labels)
        engine.add_container(name, labels, network=f"{name}-net", process=rig.spawn("sleep", "60"))
    for name in "compose", "shared", "unused":
        engine.add_network(name)
    engine.add_container("mounted", mount=workspace / "project", network="compose")
    engine.add_container("joined", ours.labels, network="shared")
    engine.add_container("stranger", network="shared")
    engine.add_container("similar", mount=f"{workspace}2")
    engine.add_container("committed", ours.labels, image=engine.add_image("c", labels=ours.labels))
    engine.add_container("neighbour", theirs.labels, mount=workspace / "_tool")
    engine.add_container("their-service", {pair[1].docker_label: ""}, mount=workspace / "_tool")
    engine.add_container("their-step", Mounts=[{"Source": str(runner.directory / "_work")}
                                               for runner in pair])

    output = ours.finish()
    assert engine.names() == ["committed", "editor", "neighbour", "similar", "stranger",
                              "their-service", "their-step"]
    assert sorted(engine.networks) == ["shared", "unused"]
    assert "stopped and removed (it has the job's label)" in output
    assert "(it has the runner's label)" in output and "mounts its workspace" in output
    assert "docker.leftovers" not in output and "::" not in output


def test_container_with_a_restart_policy_goes_only_by_a_label(rig, engine, pair):
    job = pair[0].begin_job().admit()
    for name, labels in ("log-shipper", {}), ("ours", job.labels):
        engine.add_container(name, labels, mount=pair[0].directory / "_work",
                             process=rig.spawn("sleep", "60"),
                             HostConfig={"RestartPolicy": {"Name": "unless-stopped"}})
    assert "left, since it has a restart policy" in job.finish()
    assert engine.names() == ["log-shipper"]


@pytest.mark.root
@pytest.mark.parametrize("opted_in", [False, True])
def test_unmarked_container_on_the_gpu_is_a_leak_and_stopped_only_on_request(rig, node, engine,
                                                                             pair, opted_in):
    rig.configure("[cleanup]\nunmarked_containers = yes" * opted_in)
    rig.reload()
    job = pair[0].begin_job().admit()
    server = rig.spawn("sleep", "600")
    container = engine.add_container("vllm", process=server)
    rig.put_in_cgroup(server.pid, CGROUPS["v2"].format(container))
    rig.occupy(node.gpus[0], server.pid, 150 * GIB)
    job.finish()
    record = rig.until_records("--type", "job")[0]
    assert record["outcome"] == "leaked" and "container vllm" in str(record["leftovers"])
    assert engine.names() == ["vllm"] and (server.poll() is not None) == opted_in


def test_what_comes_after_the_hook_waits_for_the_worker_and_after_the_job_is_not_its(rig, engine,
                                                                                     pair):
    workspace = pair[0].directory / "_work"
    job = pair[0].begin_job().admit()
    job.completed()
    engine.add_container("wrappers", mount=workspace, process=rig.spawn("sleep", "60"))
    job.completed()
    rig.restart_daemon()
    assert job.completed().status == 0 and engine.names() == ["wrappers"]
    job.end()
    rig.until_records("--type", "job")
    engine.add_container("operators", mount=workspace)
    for runner in reversed(pair):
        runner.begin_job().admit().finish()
    assert engine.names() == ["operators"]


def test_proof_by_time_outlives_a_stop_of_the_daemon(rig, engine, pair):
    job = pair[0].begin_job().admit()
    engine.add_container("left", mount=pair[0].directory / "_work")
    rig.stop_daemon()
    job.end()
    engine.add_container("unknown", mount=pair[0].directory / "_work")
    rig.start_daemon()
    rig.until_records("--type", "job")
    assert engine.names() == ["unknown"]


@pytest.mark.root
@pytest.mark.parametrize("cgroup", CGROUPS.values(), ids=CGROUPS)
def test_server_from_a_dead_job_is_traced_through_its_container(rig, node, engine, pair, cgroup):
    rig.leave_listeners_running()
    rig.reload()
    job = pair[0].begin_job().admit()
    server = rig.spawn("sleep", "600")
    key = engine.add_container("any_name", job.labels, process=rig.spawn("sleep", "600"))
    rig.put_in_cgroup(server.pid, cgroup.format(key))
    freed = rig.occupy(node.gpus[2], server.pid, 180 * GIB)
    rig.until(lambda report: f"container {key[:12]}), of the live job on runner a" in
              report.finding("gpu.memory", subject=node.gpus[2].address)["message"])
    assert "any_name" not in rig.cli("status", "--json", user=4201, group=4201).stdout

    job.end()
    assert server.wait(20) == -15 and freed.wait(20)
    assert pair[1].begin_job().started().status == 0
    wait_until(lambda: engine.names() == [])


@pytest.mark.root
def test_engine_of_a_jobs_own_cannot_have_root_signal_a_strangers_container(rig, node):
    rig.configure("[cleanup]\ngrace = 100ms")
    (rig.folder / "own").mkdir(mode=0o777)
    os.chown(rig.folder / "own", 4000, 4000)
    os.seteuid(4000)
    try:
        engine = Engine(rig.folder / "own/docker.sock")
    finally:
        os.seteuid(0)
    rig.cleanups.callback(engine.stop)

    runner = rig.add_runner(uid=4000, DOCKER_HOST=engine.host).start()
    rig.start_daemon()
    job = runner.begin_job().admit()
    victim = rig.spawn("sleep", "600")
    rig.put_in_cgroup(victim.pid, CGROUPS["v2"].format(engine.add_container("lie", job.labels)))
    node.gpus[0].hold(victim.pid, GIB)
    job.finish()
    assert engine.removed == ["lie"] and victim.poll() is None


def test_containers_of_jobs_from_before_our_time_go_but_not_the_live_jobs(rig, engine):
    runner = rig.add_runner(DOCKER_HOST=engine.host).start()
    old = {"Created": int(time.time()) - 3 * 3600}
    ours = engine.add_container("ours",
                                {"runner-health.runner": "a", "runner-health.job": "1-7777777"})
    engine.add_container("runners", {runner.docker_label: ""}, **old)
    job = runner.begin_job()
    engine.add_container("live", {runner.docker_label: ""})
    assert f"2 containers left by finished jobs ({ours[:12]}, ...)" in rig.check().finding(
        "docker.leftovers", "warn")["message"]
    rig.start_daemon()
    wait_until(lambda: "ours" in engine.removed)
    assert "live" in engine.names()
    job.end()
    wait_until(lambda: engine.names() == [])


def test_docker_answers_but_cannot_make_a_network(rig, engine, pair):
    subnets = [f"172.{n}.0.0/16" for n in range(17, 32)] + [
        f"192.168.{n}.0/20" for n in range(0, 256, 16)]
    job = pair[0].begin_job().admit()
    engine.add_network("own range", subnet="10.5.0.0/16")
    for number, subnet in enumerate(subnets):
        engine.add_network(f"github_network_{number}", {pair[0].docker_label: ""}, subnet)
        engine.add_container(f"hung{number}", job.labels, network=f"github_network_{number}",
                             refusal="tried to kill container, but did not receive an exit event")
    output = job.finish()
    assert "not cleaned: tried to kill container, but did not receive an exit event" in output
    finding = rig.until_finding("docker.leftovers", "fail", "b")
    assert "31 of 31 network address ranges are taken" in finding["message"]

    for container in engine.containers.values():
        del container["refusal"]
    rig.until_verdict("healthy", 40)
    wait_until(lambda: list(engine.networks) == ["own range"], 40)


def test_configured_pool_and_a_stuck_container_warn(rig, engine):
    rig.add_runner(DOCKER_HOST=engine.host)
    engine.info = {"DefaultAddressPools": [{"Base": "10.8.0.0/21", "Size": 24}]}
    stuck = engine.add_container("anyones", State="dead")
    for number in range(7):
        engine.add_network(f"n{number}", subnet=f"10.8.{number}.0/24")
    assert rig.check().finding("docker.leftovers", "warn")["message"] == (
        "7 of 8 network address ranges are taken; 1 container dead or stuck in removal "
        f"({stuck[:12]})")


def test_engine_that_hangs_keeps_neither_the_hook_nor_the_other_remedies(rig, engine, pair):
    job = pair[0].begin_job().admit()
    pid = job.spawn(detached=True)
    engine.hangs.add("json")
    assert f"process {pid} (sleep): ended" in job.finish()


@pytest.mark.parametrize("setting", ["[daemon]\nmode = observe",
                                     "[cleanup]\ncontainers = no\nnetworks = no"])
def test_nothing_is_removed_where_we_may_not_act(rig, engine, pair, setting):
    rig.configure(setting)
    rig.reload()
    job = pair[0].begin_job().admit()
    engine.add_network("net", {pair[0].docker_label: ""})
    engine.add_container("box", {pair[0].docker_label: ""})
    output = job.finish()
    assert "container box" in output and "network net" in output and engine.removed == []


def test_container_name_stays_text_everywhere(rig, engine, pair):
    job = pair[0].begin_job().admit()
    engine.add_container("##[error]\n::set-env\x1b[2J```", job.labels, refusal="\r::error::no")
    output = job.finish()
    assert all(line.startswith("runner-health: ") and "##[" not in line
               for line in output.splitlines())
    rig.until_records()
    for text in (job.summary.read_text(), rig.cli("history").stdout, rig.log.read_text()):
        assert "##[error]?::set-env?[2J```" in text and "\r" not in text
    assert "set-env" not in str(rig.until_finding("docker.leftovers", "warn"))


@pytest.mark.parametrize("repair", [True, False])
def test_broken_docker_config_is_repaired_only_on_request(rig, engine, pair, repair):
    rig.configure(f"[cleanup]\ndocker_config = {repair}")
    rig.reload()
    job = pair[0].begin_job().admit()
    folder = pair[0].directory / ".docker"
    folder.mkdir()
    (folder / "config.json").write_text('{"auths": ')
    job.finish()
    contents = sorted(path.read_text() for path in folder.iterdir())
    assert contents == ['{"auths": '] + ["{}\n"] * repair
