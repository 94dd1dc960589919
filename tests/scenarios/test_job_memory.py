"""What a GPU's hangs and a runner's failures add up to, over restarts and reboots."""

import time

from sim.node import put
from support.waiting import wait_until

BOOT_ID = "/proc/sys/kernel/random/boot_id"
QUEUE_RESET = "Queue preemption time out", "Queues reset on process python"


def latched(report):
    return [(f["check"], f["subject"]) for f in report["findings"] if f["latched"]]


def run_job(rig, runner, gpu=None, passes=False, **variables):
    count = len(rig.history("--type", "job")["records"])
    job = runner.begin_job(**variables).admit()
    if gpu:
        gpu.log(*QUEUE_RESET, after=1)
    (job.succeed() if passes else job.fail()).finish()
    rig.until_records("--type", "job", count=count + 1)


def reboot(rig):
    rig.stop_daemon()
    rig.replace_files(**{BOOT_ID: f"boot-{time.time()}\n"})
    put(rig.node.root / "dev/kmsg", "")
    rig.start_daemon()


def test_hangs_follow_the_part_over_reboots_until_they_are_cleared(rig):
    gpu = rig.simulate(count=2).gpus[0]
    put(gpu.pci / "unique_id", "a001")
    rig.leave_listeners_running()
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="0").start()
    rig.start_daemon()
    for project in "abc":
        run_job(rig, runner, gpu, GITHUB_REPOSITORY=f"secret/{project}",
                GITHUB_EVENT_NAME="pull_request", GITHUB_ACTOR="stranger")
    run_job(rig, runner, gpu, GITHUB_REPOSITORY="secret/d")
    rig.restart_daemon()
    rig.until_finding("gpu.hangs", "ok", gpu.address)
    run_job(rig, runner, gpu, GITHUB_REPOSITORY="secret/e")
    report = rig.until(latched)
    assert latched(report) == [("gpu.hangs", gpu.address)]
    assert "secret" not in str(report.findings("gpu.hangs"))

    reboot(rig)
    assert latched(rig.until_verdict("unhealthy"))
    put(gpu.pci / "unique_id", "a002")
    reboot(rig)
    rig.until_verdict("healthy")
    put(gpu.pci / "unique_id", "a001")
    reboot(rig)
    rig.until(latched)
    rig.cli("clear", "gpu.hangs", expect=0)
    rig.restart_daemon()
    assert rig.until_verdict("healthy").findings("gpu.hangs", "skip", gpu.address)


def test_hang_that_takes_a_gpu_out_counts_before_the_completed_hook_returns(rig):
    gpu = rig.simulate(count=2).gpus[0]
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="0").start()
    rig.leave_listeners_running()
    rig.start_daemon()
    for project in "ab":
        run_job(rig, runner, gpu, GITHUB_REPOSITORY=f"example/{project}")
    job = runner.begin_job(GITHUB_REPOSITORY="example/c").admit()
    gpu.log(*QUEUE_RESET, after=1)
    assert "fail gpu.hangs" in job.fail().finish()
    rig.until_records("--type", "job", count=3)
    assert "3 separate runs" in rig.status().finding("gpu.hangs", "fail")["message"]


def test_hangs_of_a_shared_gpu_count_against_no_project_and_only_warn(rig):
    gpu = rig.simulate(count=1).gpus[0]
    runners = [rig.add_runner(name).start() for name in "abc"]
    rig.start_daemon()
    hung = 0
    for number, status in enumerate(["ok", "ok", "warn"], start=1):
        jobs = [runner.begin_job(GITHUB_REPOSITORY=f"example/{runner.name}").admit()
                for runner in runners]
        wait_until(lambda: int(time.time() - 0.1) > hung)  # A cause has whole seconds.
        gpu.log(*QUEUE_RESET, after=1)
        for job in jobs:
            job.fail().finish()
        hung = int(time.time())
        rig.until_records("--type", "job", count=3 * number)
        assert rig.status().finding("gpu.hangs")["status"] == status


def test_runner_that_fails_beside_a_passing_sibling_is_a_suspect_until_it_passes(rig):
    rig.simulate(count=2)
    failing, passing = (rig.add_runner(name, ROCR_VISIBLE_DEVICES=str(number)).start()
                        for number, name in enumerate("ab"))
    rig.start_daemon()
    run_job(rig, passing, passes=True)
    for attempt, run in enumerate([1, 2, 3, 3]):
        run_job(rig, failing, GITHUB_RUN_ID=run, GITHUB_RUN_ATTEMPT=attempt + 1)
    assert rig.status().findings("runner.results", "warn") == []
    run_job(rig, failing, GITHUB_RUN_ID=4)
    rig.restart_daemon()
    assert rig.until_finding("runner.results", "warn")["runners"] == ["a"]
    rig.until_verdict("healthy")
    assert 'runner_health_runners_suspect{runner="a"} 1' in rig.metrics()
    run_job(rig, failing, passes=True)
    rig.until_finding("runner.results", "ok", "a")


def test_runner_that_fails_every_set_up_is_a_suspect_though_no_hook_runs(rig):
    rig.simulate(count=2)
    failing, passing = (rig.add_runner(name, ROCR_VISIBLE_DEVICES=str(number)).start()
                        for number, name in enumerate("ab"))
    rig.start_daemon()
    run_job(rig, passing, passes=True)
    for count, project in enumerate(["other", *["project"] * 4], start=2):
        assert rig.status().findings("runner.results", "warn") == []
        job = failing.begin_job(GITHUB_REPOSITORY=f"example/{project}").fail_in_set_up()
        rig.until_state("a", "busy")
        job.end()
        rig.until_records("--type", "job", count=count)
    assert rig.until_finding("runner.results", "warn")["runners"] == ["a"]
