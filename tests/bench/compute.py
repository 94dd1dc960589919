"""What the built-in GPU test costs, on the real ROCr over the simulated KFD."""

import contextlib
import statistics
from pathlib import Path

from bench.timing import Stopwatch, kib_in, print_table
from support import rocr
from support.rig import Rig
from support.waiting import wait_until


def watch_memory(driver):
    """Returns a list that gets the helper's peak, in MiB, at each of its calls."""
    peaks, answer = [], driver.answer

    def measuring(session, *call):
        with contextlib.suppress(OSError, IndexError):
            peaks.append(kib_in(Path(f"/proc/{session.pid}/status"), "VmHWM") / 1024)
        return answer(session, *call)
    driver.answer = measuring
    return peaks


def time_tests(kind):
    with Rig() as rig:
        address = rig.simulate(kind).gpus[0].address
        peaks = watch_memory(rocr.install(rig))
        rig.configure("[compute]\nenabled = no")
        rig.start_daemon()
        for flags in [], ["--deep"]:
            peaks.clear()
            seconds = [rocr.run_test(rig, "--gpu", address, *flags, expect=0)["gpus"][0]["seconds"]
                       for _ in range(3)]
            yield f"{statistics.median(seconds):.2f} s, {max(peaks):.0f} MiB"


def start(rig, enabled):
    rig.simulate()
    driver = rocr.install(rig)
    rig.configure(f"[daemon]\ninterval = 10s\ndiscover = no\n[compute]\nenabled = {enabled}")
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="0").start()
    rig.start_daemon()
    rocr.run_test(rig, expect=0)
    return driver, runner, Stopwatch(rig)


def time_hook(runner, watch):
    job = runner.begin_job()
    milliseconds = watch.milliseconds(job, watch.started)
    job.end()
    return milliseconds


def time_hooks():
    with Rig() as plain, Rig() as testing:
        _, *without = start(plain, "no")
        driver, *tested = start(testing, "auto")
        times = {"without testing": [], "between tests": [], "in mid-test": []}
        for _ in range(11):
            times["without testing"].append(time_hook(*without))
            count = len(driver.sessions)
            driver.may_dispatch.clear()
            times["between tests"].append(time_hook(*tested))
            wait_until(lambda: driver.sessions[count:] and driver.sessions[-1].seeds)
            times["in mid-test"].append(time_hook(*tested))
            driver.may_dispatch.set()
            wait_until(lambda: driver.sessions[count + 1:] and not driver.live()
                       and not testing.status().findings("gpu.memory", "skip"))
    usual = statistics.median(times["without testing"])
    print_table(["Started hook", "Median, ms", "Most, ms", "x without"],
                [[name.capitalize(), statistics.median(values), max(values),
                  statistics.median(values) / usual] for name, values in times.items()])


def main():
    if not rocr.is_available():
        print("\nThe built-in test is left out: it needs root, and micromamba for ROCr.")
        return
    print_table(["The built-in test of one GPU: time and peak memory", "Quick", "Deep"],
                [["MI300X", *time_tests("mi300x")], ["In 8 partitions", *time_tests("mi300x-cpx")]])
    time_hooks()
