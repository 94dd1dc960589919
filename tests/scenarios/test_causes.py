"""What a job that may have failed is told of the node. unit/causes.c has the rules' details."""

import time

import pytest

from sim.node import put
from support.waiting import wait_until

WARNING = "::warning title=Runner node warning::"
NODE, EITHER, OWN = "The node had a fault", "The cause may be the node or the change", "job's own"
QUEUE_RESET = ("Queue preemption failed for queue with doorbell_id: 80004008",
               "Queues reset on process secret tid 4242 thread secret pid 4242")
GONE = 2**22 + 1  # No process can have this pid.


@pytest.fixture
def pair(rig, node):
    for name in "cpu", "memory", "io":
        put(node.root / "proc/pressure" / name, "\n".join(
            f"{line} avg10=0.00 avg60=0.00 avg300=0.00 total=5" for line in ("some", "full")))
    for name in "eth0", "veth1":
        set_drops(node, name, 1)
    (node.sys / "class/net/eth0/device").mkdir()
    rig.engine = rig.add_engine()
    runners = [rig.add_runner(name, ROCR_VISIBLE_DEVICES=str(gpu),
                              DOCKER_HOST=rig.engine.host).start() for gpu, name in enumerate("ab")]
    rig.leave_listeners_running()
    rig.start_daemon()
    return runners


def set_drops(node, name, count):
    put(node.sys / "class/net" / name / "carrier_down_count", count)


def warning_in(output):
    return "".join(line for line in output.splitlines() if line.startswith(WARNING))


def log_kill(node, pid, name, gib, cgroup="/a", limit=None, others=()):
    """As dump_tasks(), dump_oom_victim() and __oom_kill_process() word it."""
    node.log("Tasks state (memory values in pages):")
    for each, size in ((pid, gib), *others):
        node.log(f"[{each:7}]  1000 {each:5} {size << 19:8} {size << 18:8} 0 0 0 65536 0 0 secret")
    node.log(f"oom-kill:constraint=CONSTRAINT_{'MEMCG' if limit else 'NONE'},nodemask=(null),"
             f"cpuset=/,mems_allowed=0,{f'oom_memcg={limit}' if limit else 'global_oom'},"
             f"task_memcg={cgroup},task={name},pid={pid},uid=1000")
    node.log(f"{'Memory cgroup out' if limit else 'Out'} of memory: Killed process {pid} ({name}) "
             f"total-vm:{gib << 21}kB, anon-rss:{gib << 20}kB, file-rss:0kB, shmem-rss:0kB, "
             "UID:1000 pgtables:64kB oom_score_adj:0", level=3)


def test_hang_is_told_to_its_own_job_and_recorded_even_if_that_passes(rig, node, pair):
    ours, theirs = (runner.begin_job().admit() for runner in pair)
    node.gpus[0].log(*QUEUE_RESET)
    warning = warning_in(ours.fail().finish())
    assert EITHER in warning and "secret" not in warning
    assert (f"during the failing step: GPU {node.gpus[0].address} hung, and the driver reset only "
            "the queue") in ours.summary.read_text()
    assert "::" not in theirs.fail().finish()
    assert "We saw no fault" in theirs.summary.read_text()

    lucky = pair[1].begin_job().admit()
    node.gpus[1].log(*QUEUE_RESET)
    assert "::" not in lucky.succeed().finish()
    assert sorted((record["result"], cause["kind"], cause["gpu"])
                  for record in rig.until_records("--type", "job", count=3)
                  for cause in record["causes"]) == [
        ("failed", "gpu_hang", node.gpus[0].address),
        ("succeeded", "gpu_hang", node.gpus[1].address)]


def test_kill_for_memory_says_whose_limit_and_memory_it_was(rig, node, pair):
    ours, theirs = (runner.begin_job().admit() for runner in pair)
    log_kill(node, ours.spawn(), "pytest", 2, others=[(theirs.spawn(), 9000)])
    output = ours.fail().finish()
    assert NODE in warning_in(output) and "secret" not in output
    assert "the node ran out of memory" in output and "(pytest)" in output
    assert "this job held 2 GiB, other jobs 8.8 TiB" in output

    # The container has run with --rm, and is gone before it can be listed.
    ours, scope = pair[0].begin_job().admit(), f"/system.slice/docker-{'c' * 64}.scope"
    rig.engine.note_vanished(ours.labels)
    rig.engine.events[-1]["Actor"]["ID"] = "c" * 64
    log_kill(node, GONE, "pytest", 4, scope, limit=scope)
    warning = warning_in(ours.fail().finish())
    assert "the job's container ran out of memory at its own limit" in warning
    assert OWN in warning and NODE not in warning and EITHER not in warning

    output = theirs.fail().finish()
    assert "we saw no fault" in output and "pytest" not in output


def test_job_that_used_up_the_memory_is_not_rerun_for_the_docker_that_it_starved(rig, node, pair):
    job = pair[0].begin_job().admit()
    log_kill(node, job.spawn(), "pytest", 9000)
    rig.engine.stop()
    rig.until_finding("docker.engine", "fail")
    warning = warning_in(job.fail().finish())
    assert OWN in warning and "Docker stopped" in warning
    assert NODE not in warning and EITHER not in warning


def test_kill_is_not_told_to_another_users_unit_of_the_same_name(rig, node):
    runner = rig.add_runner().start()
    rig.configure(f"[runner {runner.name}]\ndirectory = {runner.directory}\nuser_unit = ci.service")
    rig.leave_listeners_running()
    rig.start_daemon()
    own = runner.directory.stat().st_uid
    for uid in own + 1, own:
        job = runner.begin_job().admit()
        unit = f"/user.slice/user-{uid}.slice/user@{uid}.service/app.slice/ci.service"
        log_kill(node, GONE, "pytest", 4, unit, limit=unit)
        assert ("pytest" in job.fail().finish()) == (uid == own)


def test_troubles_that_are_over_by_the_jobs_end_are_told_once(rig, node, pair):
    job, admitted = pair[0].begin_job().admit(), time.time()
    rig.engine.stop()
    rig.engine.start()
    set_drops(node, "eth0", 2)
    node.log("I/O error, dev nvme0n1, sector 8 op 0x1:(WRITE) flags 0x0 phys_seg 1 prio class 2")
    wait_until(lambda: int(time.time()) > admitted)  # The log has whole seconds.
    put(pair[0].directory / "_diag/Runner_20260101-000000-utc.log",
        time.strftime("[%F %TZ ERR  JobDispatcher] ", time.gmtime(time.time()))
        + "Catch exception during renew runner job 1.")
    warning = warning_in(job.finish())
    assert NODE in warning and EITHER not in warning
    for words in ("Docker was restarted", "network link eth0 dropped", "disk nvme0n1 gave errors",
                  "lost its connection to GitHub"):
        assert words in warning and words in job.summary.read_text()

    job = pair[0].begin_job().admit()
    set_drops(node, "veth1", 2)
    output = job.fail().finish()
    assert "::" not in output
    assert ("we saw no fault, and watched the kernel's log (GPU hangs, memory, disk errors); "
            "Docker; disk space; network links; the connection to GitHub; "
            "waits for CPU, memory and I/O\n") in output


def test_link_or_disk_that_the_job_may_not_use_may_be_the_node_or_the_change(rig, node, pair):
    job = pair[0].begin_job().admit()
    set_drops(node, "eth0", 2)
    node.log("I/O error, dev nvme0n1, sector 8 op 0x1:(WRITE) flags 0x0 phys_seg 1 prio class 2")
    warning = warning_in(job.fail().finish())
    assert EITHER in warning and "eth0 dropped" in warning and "nvme0n1 gave errors" in warning


def test_job_that_passed_is_not_warned_of_docker_or_scolded_for_its_container(rig, node, pair):
    job = pair[0].begin_job().admit()
    rig.engine.add_container("database", job.labels)
    assert "::" not in job.succeed().finish() and not job.summary.exists()
    assert rig.engine.names() == []

    passed, failed = (runner.begin_job().admit() for runner in pair)
    rig.engine.stop()
    assert "::" not in passed.succeed().finish()
    assert "Docker stopped" in warning_in(failed.fail().finish())


@pytest.mark.root
def test_disk_that_filled_may_be_the_node_or_the_change(rig, node):
    disk = rig.folder / "cache"
    rig.mount_tmpfs(disk, "size=1m")
    rig.configure(f"[disk {disk}]\nfail_below = 10%")
    runner = rig.add_runner().start()
    rig.start_daemon()
    job = runner.begin_job().admit()
    (disk / "big").write_bytes(bytes(2**20))
    warning = warning_in(job.fail().finish())
    assert EITHER in warning and "filled up, with 0 B left" in warning


def test_log_has_the_versions_and_claims_no_more_than_is_known(rig, node):
    runner = rig.add_runner().start()
    rig.leave_listeners_running()
    rig.start_daemon()
    job = runner.begin_job()
    assert "  Versions: kernel " in job.started().output
    assert ("and watched the kernel's log (GPU hangs, memory, disk errors); disk space\n"
            in job.finish())

    rig.cli("hold", "--reason", "new cable")
    job = runner.begin_job()
    assert job.started().status == 1 and "::" not in job.finish()
    assert "new cable" in job.summary.read_text() and "unhealthy" not in job.summary.read_text()
