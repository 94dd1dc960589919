"""The started hook among others: eight at once, and beside a job that misuses the socket."""

import os
import signal
import statistics
import sys
import time

from bench.timing import Stopwatch, print_table
from support.rig import SOURCE, Rig

ROUNDS = 11
NUISANCES = {"Alone": None, "Beside a flood of status": "flood 'GET /v1/status'",
             "Beside a flood of hooks": "flood 'POST /v1/jobs/started'",
             "Beside a flood of connections": "flood ''", "Beside stalled connections": "stall 40"}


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
        cases["The slowest of 8 at once"] = lambda: slowest(watch, runners, watch.started)
        cases["The slowest of 8 empty hooks"] = lambda: slowest(watch, runners, watch.empty)
        rounds = [[case() for case in cases.values()] for _ in range(ROUNDS)]

    alone = statistics.median(times[0] for times in rounds)
    print_table(["Started hook, with 8 runners", "Median, ms", "Most, ms", "x alone"],
                [[name, statistics.median(times), max(times), statistics.median(times) / alone]
                 for name, times in zip(cases, zip(*rounds))])
