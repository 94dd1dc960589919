"""From a fault to a runner that may start again, with a repair. The reset itself takes no time.

The unattended runs shorten latch_after, and print what comes on top of it."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from bench.timing import print_table
from sim.debugfs import Debugfs
from support.rig import Rig

RUNS, LATCH_AFTER_SECONDS = 3, 3
HANG = "Queue preemption failed for queue with doorbell_id: 80004000"
# Each with its lines in the kernel's log, and whether it latches at once.
FAULTS = {"A hang": ([HANG], False),
          "A hang, with recovery off": ([HANG, "GPU recovery disabled."], True)}


def seconds_until_back(lines, is_attended):
    with Rig() as rig:
        gpu = rig.simulate().gpus[0]
        Debugfs(rig)
        rig.configure(f"[daemon]\ninterval = 10s\ndiscover = no\n"
                      f"latch_after = {LATCH_AFTER_SECONDS}s\n"
                      f"[recovery]\nsteps = {'' if is_attended else 'reset'}")
        rig.add_runner().start()
        rig.start_daemon()
        gpu.log(*lines)
        rig.until_finding("gpu.kernel", "fail")
        start = time.monotonic()
        if is_attended:
            rig.cli("repair", expect=0)
        rig.until_verdict("healthy", 60)
        rig.cli("wait", "a", expect=0)
        return time.monotonic() - start


def median_seconds(*arguments):
    """The runs mostly wait, so they go side by side. No daemon may discover another's runner."""
    with ThreadPoolExecutor(RUNS) as pool:
        return statistics.median(pool.map(lambda _: seconds_until_back(*arguments), range(RUNS)))


def main():
    rows = []
    for name, (lines, latches) in FAULTS.items():
        attended, unattended = median_seconds(lines, True), median_seconds(lines, False)
        rows.append([name, attended, unattended if latches else
                     f"`latch_after` + {unattended - LATCH_AFTER_SECONDS:.2f}"])
    print_table(["Until the runner may start", "Attended, s", "Unattended, s"], rows)
