"""From a fault that the system tells of, to the idle runner being out, at the default interval."""

import statistics
import time

from bench.timing import print_table
from support import sudden
from support.rig import Rig

RUNS = 3


def seconds_until_out(fault):
    with Rig() as rig:
        runner, engine = sudden.set_scene(rig, "10s")
        start = time.monotonic()
        fault(rig, runner, engine)
        runner.listener.wait(60)
        return time.monotonic() - start


def main():
    rounds = [[seconds_until_out(fault) for fault in sudden.FAULTS] for _ in range(RUNS)]
    print_table(["Until the idle runner is out", "Median, s", "Most, s"],
                [[fault.__name__.replace("_", " ").capitalize(), statistics.median(times),
                  max(times)] for fault, times in zip(sudden.FAULTS, zip(*rounds))])
