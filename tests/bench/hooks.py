"""Times the hooks beside an empty hook and rocm-smi, interleaved. See docs/figures.md."""

import os
import shutil
import statistics
from pathlib import Path

from bench.timing import Stopwatch, kib_in, percentile_99
from support.rig import Rig

ROUNDS = 150
SLOW_EVERY = 10
EMPTY, SMI = "empty hook", "rocm-smi --showmeminfo vram"


def measure(kind):
    with Rig() as rig:
        node, engine = rig.simulate(kind), rig.add_engine()
        rig.configure("[daemon]\ninterval = 10s\n[cleanup]\nprocesses = yes")
        runner = rig.add_runner(DOCKER_HOST=engine.host).start()
        rig.start_daemon()
        watch = Stopwatch(rig)
        commands = {
            EMPTY: watch.empty, "started hook": watch.started, "completed hook": watch.completed,
            "runner-health check": ["env", *(f"{k}={v}" for k, v in rig.environment.items()),
                                    *rig.command("check", "--sysroot", rig.sysroot)]}
        # rocm-smi reads only the real /sys. Its time includes the mount, about 3 ms.
        if "TEST_ISOLATED" in os.environ and shutil.which("rocm-smi"):
            commands[SMI] = ["unshare", "-m", "sh", "-c", f"mount -B {node.sys} /sys; exec {SMI}"]

        times = {name: [] for name in commands}
        for number in range(ROUNDS):
            # A new job each time, so that no call is a repeat.
            job = runner.begin_job()
            for name, command in commands.items():
                if "hook" in name or number % SLOW_EVERY == 0:
                    times[name].append(watch.milliseconds(job, command))
            job.end()
        return times, kib_in(Path(f"/proc/{rig.daemon.pid}/smaps_rollup"), "Pss") / 1024


def main():
    for kind, title in ("mi300x", "8 x MI300X"), ("mi300x-cpx", "8 x MI300X in 64 partitions"):
        times, pss = measure(kind)
        medians = {name: statistics.median(values) for name, values in times.items()}
        print(f"\nSimulated {title}; idle daemon {pss:.1f} MiB PSS")
        print(f"{'':28} {'runs':>5} {'median':>9} {'99th':>9} {'x empty':>8} {'rocm-smi is':>12}")
        for name, values in times.items():
            worst = percentile_99(values)
            against = f"{medians[SMI] / medians[name]:10.1f} x" if SMI in medians else "not run"
            print(f"{name:28} {len(values):5} {medians[name]:6.1f} ms {worst:6.1f} ms "
                  f"{medians[name] / medians[EMPTY]:8.1f} {against:>12}")
