"""Many hook calls from four runners, while faults come and go."""

import itertools
import random
from dataclasses import dataclass, field
from pathlib import Path

from bench.timing import kib_in
from sim.node import GIB
from sim.runner import is_alive
from support.waiting import wait_until

LOG_LINES_PER_JOB_MAX = 8


@dataclass
class Result:
    passed: int = 0
    refused: int = 0
    jobs: int = 0
    faults: int = 0
    log_lines: int = 0
    descriptors: int = 0
    heap_kib: list = field(default_factory=list)


def count_descriptors(rig):
    return len(list(Path(f"/proc/{rig.daemon.pid}/fd").iterdir()))


def count_descriptors_at_rest(rig, engine):
    """The engine's event stream comes only after the start."""
    wait_until(lambda: any("/events" in path for path in engine.requests))
    return min(count_descriptors(rig) for _ in range(200))


def switch(gpu, fault, is_on):
    if fault == "node" and is_on:
        gpu.render_node().unlink()
    elif fault == "node":
        gpu.set_device()
    elif fault == "heat":
        gpu.set_metrics(hotspot=120 if is_on else 45, firmware_time=2**64 - 1)
    else:
        gpu.leak(is_on * 50 * GIB)
        gpu.log("[gfxhub] page fault (src_id:0)")


def run(rig, calls, calls_per_job=200):
    """Asserts all but the memory, which it notes after each set of jobs."""
    engine, dice, result = rig.add_engine(), random.Random(8), Result()
    rig.configure("[daemon]\nrecover_samples = 1\nbackoff_limit = 0\n"
                  "[history]\nmax_size = 256KiB")
    rig.leave_listeners_running()
    runners = [rig.add_runner(f"r{number}", ROCR_VISIBLE_DEVICES=str(number),
                              DOCKER_HOST=engine.host).start() for number in range(4)]
    rig.start_daemon()
    result.descriptors = count_descriptors_at_rest(rig, engine)
    (rig.folder / "calls.sh").write_text(
        'for i in $(seq 2 $1); do "$ACTIONS_RUNNER_HOOK_JOB_STARTED"; done; '
        '"$ACTIONS_RUNNER_HOOK_JOB_COMPLETED"')

    for fault in itertools.cycle(("node", "heat", "leak")):
        if result.passed + result.refused >= calls:
            break
        gpu = dice.choice(rig.node.gpus[:4])
        switch(gpu, fault, True)
        jobs = [runner.begin_job() for runner in runners]
        # A refusal takes as long as dozens of other calls.
        counts = [max(calls_per_job // 20, 3) if number == gpu.index else calls_per_job
                  for number in range(4)]
        finishes = [job.begin(f"bash {rig.folder}/calls.sh {n}") for job, n in zip(jobs, counts)]
        for job, count, finish in zip(jobs, counts, finishes):
            output = finish(600).output
            assert "gave no verdict" not in output and "could not run" not in output
            refused = output.count("::error title=Runner node unhealthy")
            assert job.runner is runners[gpu.index] or not refused, output[-2000:]
            result.refused += refused
            result.passed += count - refused
            job.end()
        switch(gpu, fault, False)
        rig.until_verdict("healthy")
        result.jobs += len(jobs)
        result.faults += 1
        result.heap_kib.append(kib_in(Path(f"/proc/{rig.daemon.pid}/status"), "RssAnon"))

    wait_until(lambda: count_descriptors(rig) <= result.descriptors, explain=lambda: (
        result.descriptors, [path.resolve().name
                             for path in Path(f"/proc/{rig.daemon.pid}/fd").iterdir()]))
    wait_until(lambda: all(map(is_alive, rig.daemon_children())))
    result.log_lines = len(rig.log.read_text().splitlines())
    assert result.log_lines <= LOG_LINES_PER_JOB_MAX * result.jobs
    assert sum(path.stat().st_size for path in rig.state_dir.glob("history*")) <= 256 << 10
    return result
