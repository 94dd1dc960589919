"""Times the wait for VRAM, and the handback of a large workspace beside `chown -R`."""

import contextlib
import os
import statistics
import subprocess
import threading
import time
from pathlib import Path

from bench.timing import Stopwatch, kib_in
from sim.node import GIB
from support.rig import Rig

FILES, PER_FOLDER, CI = 1_000_000, 100, 4000


def lag_after_vram_settles(rest):
    """VRAM falls for half a second after the job, down to `rest`."""
    with Rig() as rig:
        gpu, watch = rig.simulate().gpus[0], Stopwatch(rig)
        rig.configure("[daemon]\ninterval = 10s")
        runner, lags = rig.add_runner().start(), []
        rig.start_daemon()
        for _ in range(15):
            job = runner.begin_job().admit()
            gpu.leak(rest + 110 * GIB)
            finish = watch.begin(job, watch.completed)
            for step in range(10, -1, -1):
                time.sleep(0.05)
                gpu.leak(rest + step * 10 * GIB)
            settled = time.monotonic()
            _, end = finish()
            assert end > settled - 0.005, "it returned while VRAM was falling"
            lags.append(1000 * (end - settled))
            gpu.leak(0)
            job.end()
        return lags


@contextlib.contextmanager
def peak_of_children(rig, peaks):
    def watch():
        while not stop.wait(0.1):
            for pid in rig.daemon_children():
                with contextlib.suppress(OSError, IndexError):
                    peaks.append(kib_in(Path(f"/proc/{pid}/status"), "VmHWM"))

    stop = threading.Event()
    watcher = threading.Thread(target=watch)
    watcher.start()
    yield
    stop.set()
    watcher.join()


def chown(uid, tree):
    start = time.monotonic()
    subprocess.run(["chown", "-R", f"{uid}:{uid}", tree], check=True)
    return time.monotonic() - start


def hook_ratios(watch, runner, rounds=30):
    times = [[], [], []]
    for _ in range(rounds):
        job = runner.begin_job()
        for series, command in zip(times, (watch.empty, watch.started, watch.completed)):
            series.append(watch.milliseconds(job, command))
        job.end()
    empty, started, completed = map(statistics.median, times)
    return f"started hook {started / empty:.1f} x empty, completed hook {completed / empty:.1f} x"


def hand_back_workspace():
    with Rig() as rig:
        rig.simulate()
        rig.configure("[daemon]\ninterval = 10s")
        runner, watch, peaks = rig.add_runner(uid=CI).start(), Stopwatch(rig), []
        rig.start_daemon()
        print(f"  small workspace: {hook_ratios(watch, runner)}")
        tree, job = runner.directory / "_work/project/project/tree", runner.begin_job().admit()
        for number in range(FILES):
            if number % PER_FOLDER == 0:
                folder = f"{tree}/{number // PER_FOLDER ** 2}/{number}"
                os.makedirs(folder)
            os.mknod(f"{folder}/{number}", 0o644)
        for uid in 0, 1001:
            ours, theirs = [], []
            for _ in range(3):
                chown(uid, tree)
                theirs.append(chown(CI, tree))
                chown(uid, tree)
                with peak_of_children(rig, peaks):
                    ours.append(watch.milliseconds(job, watch.completed) / 1000)
                assert not subprocess.check_output(["find", tree, "!", "-uid", str(CI), "-print"])
                job.end()
                job = runner.begin_job().admit()
            ours, theirs = statistics.median(ours), statistics.median(theirs)
            print(f"  {FILES:,} files of uid {uid}: {ours:.1f} s, and chown -R {theirs:.1f} s: "
                  f"{theirs / ours:.2f} x as fast; at most {max(peaks) / 1024:.1f} MiB resident")
        job.end()
        print(f"  {FILES:,} files, walked meanwhile: {hook_ratios(watch, runner)}")


def main():
    print("\nFrom VRAM's last fall to the completed hook's return")
    for rest, title in (0, "to idle"), (50 * GIB, "to a leak"):
        lags = lag_after_vram_settles(rest)
        print(f"  {title}: median {statistics.median(lags):.0f} ms, at most {max(lags):.0f} ms")
    print("\nGiving the workspace back")
    if "TEST_ISOLATED" in os.environ:
        hand_back_workspace()
    else:
        print("  not run: it needs root")
