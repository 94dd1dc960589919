"""Times the hooks beside an empty hook and rocm-smi, interleaved. See docs/figures.md."""

import os
import shlex
import shutil
import statistics
import sys
from pathlib import Path

from support.rig import Rig

ROUNDS = 150
SLOW_EVERY = 10
EMPTY, SMI = "empty hook", "rocm-smi --showmeminfo vram"
STOPWATCH = """
import os, sys, time
def run(command):
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawnp(command[0], command, os.environ, file_actions=quiet), 0)
    assert status == 0, command
    return time.perf_counter() - start
run(["true"])
print(1000 * run(sys.argv[1:]))
"""


def milliseconds(job, command):
    result = job.run(shlex.join([sys.executable, "-S", str(job.stopwatch), *map(str, command)]))
    assert result.status == 0, result.output
    return float(result.output), result


def measure(kind):
    with Rig() as rig:
        node, engine = rig.simulate(kind), rig.add_engine()
        rig.configure("[daemon]\ninterval = 10s")
        runner = rig.add_runner(DOCKER_HOST=engine.host).start()
        rig.start_daemon()
        (rig.folder / "empty.sh").write_text("exec /bin/true\n")
        (rig.folder / "stopwatch.py").write_text(STOPWATCH)
        commands = {
            EMPTY: ["bash", "-e", rig.folder / "empty.sh"],
            "started hook": ["bash", "-e", rig.bin / "job-started.sh"],
            "completed hook": ["bash", "-e", rig.bin / "job-completed.sh"],
            "runner-health check": ["env", *(f"{k}={v}" for k, v in rig.environment.items()),
                                    *rig.command("check", "--sysroot", rig.sysroot)]}
        # rocm-smi reads only the real /sys. Its time includes the mount, about 3 ms.
        if "TEST_ISOLATED" in os.environ and shutil.which("rocm-smi"):
            commands[SMI] = ["unshare", "-m", "sh", "-c", f"mount -B {node.sys} /sys; exec {SMI}"]

        times = {name: [] for name in commands}
        for number in range(ROUNDS):
            # A new job each time, so that no call is a repeat.
            job = runner.begin_job()
            job.stopwatch = rig.folder / "stopwatch.py"
            for name, command in commands.items():
                if "hook" in name or number % SLOW_EVERY == 0:
                    time, result = milliseconds(job, command)
                    times[name].append(time)
                    assert name != "started hook" or result.variables["GPU_FLAG"]
            job.end()
        rollup = Path(f"/proc/{rig.daemon.pid}/smaps_rollup").read_text()
        return times, int(rollup.split("Pss:")[1].split()[0]) / 1024


def main():
    for kind, title in ("mi300x", "8 x MI300X"), ("mi300x-cpx", "8 x MI300X in 64 partitions"):
        times, pss = measure(kind)
        medians = {name: statistics.median(values) for name, values in times.items()}
        print(f"\nSimulated {title}; idle daemon {pss:.1f} MiB PSS")
        print(f"{'':28} {'runs':>5} {'median':>9} {'99th':>9} {'x empty':>8} {'rocm-smi is':>12}")
        for name, values in times.items():
            worst = statistics.quantiles(values, n=100, method="inclusive")[98]
            against = f"{medians[SMI] / medians[name]:10.1f} x" if SMI in medians else "not run"
            print(f"{name:28} {len(values):5} {medians[name]:6.1f} ms {worst:6.1f} ms "
                  f"{medians[name] / medians[EMPTY]:8.1f} {against:>12}")


if __name__ == "__main__":
    main()
