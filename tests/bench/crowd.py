"""The started hook among others: eight at once, and beside a job that misuses the socket."""

import os
import signal
import statistics
import sys
import time

from bench.timing import Stopwatch, percentile_99
from support.rig import SOURCE, Rig

ROUNDS = 40
NUISANCES = {"alone": None, "beside a flood of status": "flood 'GET /v1/status'",
             "beside a flood of hooks": "flood 'POST /v1/jobs/started'",
             "beside a flood of connections": "flood ''", "beside stalled connections": "stall 40"}


def slowest(watch, runners, command):
    jobs = [runner.begin_job() for runner in runners]
    # Each stopwatch is loaded by then.
    at = time.monotonic() + 0.15
    ends = [tuple(times())[1] for times in [watch.begin(job, command, at) for job in jobs]]
    for job in jobs:
        job.end()
    return 1000 * (max(ends) - at)


def beside(watch, runners, nuisance):
    other = runners[1].begin_job()
    pid = nuisance and other.spawn(
        command=f"{sys.executable} {SOURCE}/tests/sim/caller.py {nuisance}",
        name=os.path.basename(sys.executable))
    milliseconds = slowest(watch, runners[:1], watch.started)
    if pid:
        os.kill(pid, signal.SIGKILL)
    other.end()
    return milliseconds


def main():
    with Rig() as rig:
        rig.simulate()
        engine, watch = rig.add_engine(), Stopwatch(rig)
        rig.configure("[daemon]\ninterval = 10s")
        runners = [rig.add_runner(f"r{number}", ROCR_VISIBLE_DEVICES=str(number),
                                  DOCKER_HOST=engine.host).start() for number in range(8)]
        rig.start_daemon()
        cases = {name: lambda nuisance=nuisance: beside(watch, runners, nuisance)
                 for name, nuisance in NUISANCES.items()}
        cases["slowest of 8 at once"] = lambda: slowest(watch, runners, watch.started)
        cases["slowest of 8 empty hooks"] = lambda: slowest(watch, runners, watch.empty)
        rounds = [[case() for case in cases.values()] for _ in range(ROUNDS)]

    alone = statistics.median(times[0] for times in rounds)
    print(f"\n{'Started hook, with 8 runners':34} {'median':>9} {'99th':>9} {'x alone':>8}")
    for name, times in zip(cases, zip(*rounds)):
        print(f"{name:34} {statistics.median(times):6.1f} ms {percentile_99(times):6.1f} ms "
              f"{statistics.median(times) / alone:8.1f}")
