"""Times the completed hook of a failed job, with a short worker's log and with one of 100 MB."""

import statistics

from bench.timing import Stopwatch, print_table
from sim.worker_log import line
from support.rig import Rig

ROUNDS = 9
PAGE_BYTES = 8 << 20
# Most of a real log tells of the processes that the worker starts.
FILLER = "".join(line("ProcessInvokerWrapper", text) for text in (
    "Starting process:", "  File name: '/usr/bin/bash'", "  Require exit code zero: 'False'",
    "Process started with process id 4242, waiting for process exit.",
    "STDOUT/STDERR stream read finished.",
    "Finished process 4242 with exit code 0, and elapsed time 00:00:00.0123456."))


def write_log(job, size):
    job.begin_step("Run tests")
    for written in range(0, size, PAGE_BYTES):
        job.log.write(FILLER * (min(PAGE_BYTES, size - written) // len(FILLER)))
        job.log.roll_over()
    job.fail()


def main():
    with Rig() as rig:
        rig.simulate("mi300x")
        rig.configure("[daemon]\ninterval = 10s")
        runner = rig.add_runner(DOCKER_HOST=rig.add_engine().host).start()
        rig.start_daemon()
        watch, times = Stopwatch(rig), {0: [], 100: []}
        for number, megabytes in enumerate([*times] * ROUNDS, 1):
            job = runner.begin_job().admit()
            write_log(job, megabytes * 10**6)
            times[megabytes].append(watch.milliseconds(job, watch.completed))
            job.end()
            assert rig.until_records("--type", "job", count=number)[-1]["result"] == "failed"
            for page in runner.directory.glob("_diag/Worker_*"):
                page.unlink()

    print_table(["Completed hook", "Median, ms", "Most, ms"],
                [[name, statistics.median(values), max(values)] for name, values in
                 zip(("With a short log", "With a log of 100 MB"), times.values())])
