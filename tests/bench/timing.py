"""What the benchmarks share."""

import os
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path

from support.waiting import wait_until

STOPWATCH = """
import os, sys, time
def run(command):
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.monotonic()
    _, status = os.waitpid(os.posix_spawnp(command[0], command, os.environ, file_actions=quiet), 0)
    assert status == 0, command
    return start, time.monotonic()
run(["true"])
time.sleep(max(float(sys.argv[1]) - time.monotonic(), 0))
print(*run(sys.argv[2:]))
"""


class Stopwatch:
    """Times a command as the child of a job's worker."""

    def __init__(self, rig):
        self.program, empty = rig.folder / "stopwatch.py", rig.folder / "empty.sh"
        self.program.write_text(STOPWATCH)
        empty.write_text("exec /bin/true\n")
        self.empty, self.started, self.completed = (
            ["bash", "-e", path] for path in
            (empty, rig.bin / "job-started.sh", rig.bin / "job-completed.sh"))

    def begin(self, job, command, at=0):
        """Starts it no sooner than `at`. Returns a function that waits for its start and end."""
        finish = job.begin(shlex.join(map(str, (sys.executable, "-S", self.program, at, *command))))

        def times():
            result = finish(600)
            assert result.status == 0, result.output
            assert command is not self.started or result.variables["GPU_FLAG"]
            return map(float, result.output.split())
        return times

    def milliseconds(self, job, command):
        start, end = self.begin(job, command)()
        return 1000 * (end - start)

    def milliseconds_alone(self, command):
        """With no job, which the daemon would notice."""
        start, end = map(float, subprocess.check_output(
            [sys.executable, "-S", self.program, "0", *command]).split())
        return 1000 * (end - start)


def print_table(heading, rows):
    """In Markdown. A float gets about three digits."""
    def cell(value):
        if not isinstance(value, float):
            return str(value)
        return f"{value:,.{(value < 100) + (value < 10)}f}"

    lines = [f"| {' | '.join(map(cell, row))} |" for row in (heading, *rows)]
    print("", lines[0], "|---|" + "--:|" * (len(heading) - 1), *lines[1:], sep="\n", flush=True)


def until_quiet(rig):
    """One child's end may start the next, so the daemon must be seen without any twice, asleep."""
    def is_quiet():
        stat = Path(f"/proc/{rig.daemon.pid}/stat").read_text()
        return stat.rsplit(")", 1)[1].split()[0] == "S" and not rig.daemon_children()

    wait_until(lambda: is_quiet() and not time.sleep(0.002) and is_quiet(), 60, pace=0.002)


def percentile_99(values):
    return statistics.quantiles(values, n=100, method="inclusive")[98]


def kib_in(path, field):
    return int(path.read_text().split(f"\n{field}:")[1].split()[0])


def memory_mib(rig):
    """The PSS and the private dirty memory of the daemon, at a moment when it has no children."""
    while rig.daemon_children():
        time.sleep(0.005)
    totals = Path(f"/proc/{rig.daemon.pid}/smaps_rollup")
    return [kib_in(totals, field) / 1024 for field in ("Pss", "Private_Dirty")]


def cpu_ms_per_round(rig, interval_s, rounds):
    """Of the daemon and its children, in user space and in the kernel."""
    def cpu_ms():
        fields = Path(f"/proc/{rig.daemon.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return 1000 * sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")

    before = cpu_ms()
    time.sleep(interval_s * rounds)
    return (cpu_ms() - before) / rounds
