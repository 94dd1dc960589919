"""From a fault that the system tells of, to the idle runner being out, at the default interval."""

import statistics
import time

from support import sudden
from support.rig import Rig

RUNS = 5


def seconds_until_out(fault):
    with Rig() as rig:
        runner, engine = sudden.set_scene(rig, "10s")
        start = time.monotonic()
        fault(rig, runner, engine)
        runner.listener.wait(60)
        return time.monotonic() - start


def main():
    rounds = [[seconds_until_out(fault) for fault in sudden.FAULTS] for _ in range(RUNS)]
    print(f"\n{'Until the idle runner is out':30} {'median':>8} {'most':>8}")
    for fault, times in zip(sudden.FAULTS, zip(*rounds)):
        print(f"{fault.__name__.replace('_', ' '):30} {statistics.median(times):6.2f} s "
              f"{max(times):6.2f} s")
