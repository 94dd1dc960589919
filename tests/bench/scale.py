"""A usual node beside one that has ten times as much of everything."""

import json
import statistics
import time

from bench.timing import Stopwatch, cpu_ms_per_round, memory_mib, print_table, until_quiet
from support.rig import SOURCE, Rig
from support.waiting import wait_until


def seconds_of(action):
    start = time.monotonic()
    action()
    return time.monotonic() - start


def populate(rig, factor):
    """The first runner's job has all the KFD processes. The containers are no runner's."""
    node, engine = rig.simulate(), rig.add_engine()
    rig.configure("[daemon]\ninterval = 10s\n[history]\nmax_size = 1G")
    runners = [rig.add_runner(f"r{number}", ROCR_VISIBLE_DEVICES=str(number % 8),
                              DOCKER_HOST=engine.host).start() for number in range(8 * factor)]
    holder = runners[0].begin_job()
    for _ in range(100 * factor):
        node.gpus[0].hold(holder.spawn(), 1 << 20)
    for number in range(100 * factor):
        engine.add_container(f"c{number}", {"owner": "somebody else"}, mount="/data")
    rig.state_dir.mkdir()
    record = json.loads((SOURCE / "tests/data/history-1.jsonl").read_text().splitlines()[0])
    (rig.state_dir / "history.jsonl").write_text(f"{json.dumps(record)}\n" * 10_000 * factor)
    return runners[1]


def seconds_for_kernel_lines(rig, count):
    """Until the fault behind that many lines shows."""
    address = rig.node.gpus[7].address
    lines = ["[gfxhub] page fault (src_id:0)"] * count + ["GPU reset end with ret = -22"]
    data = "".join(f"6,{number},1,-;amdgpu {address}: amdgpu: {line}\n"
                   for number, line in enumerate(lines, 100)).encode()
    with open(rig.sysroot / "dev/kmsg", "ab") as log:
        log.write(data)
    return seconds_of(lambda: wait_until(lambda: "hardware fault" in rig.log.read_text(), 120))


def time_hook(rig, runner, waits):
    """The real runner takes seconds between two jobs, in which the last one's probes end."""
    job, watch = runner.begin_job(), Stopwatch(rig)
    if waits:
        until_quiet(rig)
    milliseconds = watch.milliseconds(job, watch.started)
    job.finish()
    return milliseconds


def time_command(rig, *arguments):
    until_quiet(rig)
    return 1000 * seconds_of(lambda: rig.cli(*arguments, expect=0))


# Each with its number of runs.
CASES = {
    "Started hook, ms": (9, lambda rig, runner: time_hook(rig, runner, True)),
    "The same, at once after another job, ms":
        (5, lambda rig, runner: time_hook(rig, runner, False)),
    "`status`, ms": (5, lambda rig, _: time_command(rig, "status")),
    "`check`, ms": (5, lambda rig, _: time_command(rig, "check", "--sysroot", rig.sysroot)),
    "`history`, ms": (3, lambda rig, _: time_command(rig, "history")),
}


def time_rounds(rig):
    rig.configure("[daemon]\ninterval = 1s")
    rig.reload()
    time.sleep(1.5)
    # The slowest of the usual probes runs every sixth round.
    return cpu_ms_per_round(rig, 1, 6)


def measure(factor):
    with Rig() as rig:
        runner = populate(rig, factor)
        rig.start_daemon()
        rig.until_verdict("healthy", 120)
        results = {name: statistics.median(case(rig, runner) for _ in range(runs))
                   for name, (runs, case) in CASES.items()}
        results["CPU for a round, ms"] = time_rounds(rig)
        results["PSS, MiB"], results["Private memory, MiB"] = memory_mib(rig)
        results["Until the fault behind the flood shows, ms"] = (
            1000 * seconds_for_kernel_lines(rig, 10**5 * factor))
        return results


def main():
    usual, large = measure(1), measure(10)
    print_table(["At ten times the size", "Usual", "10 times", "Ratio"],
                [[name, usual[name], large[name], large[name] / usual[name]] for name in usual])
