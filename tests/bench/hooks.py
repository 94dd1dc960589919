"""Times the hooks beside an empty hook, rocm-smi and the steps that they replace, interleaved."""

import os
import shutil
import statistics

from bench.timing import Stopwatch, percentile_99, print_table, until_quiet
from sim import strain
from support.machine import TREE
from support.rig import Rig

ROUNDS = 50
SLOW_EVERY = 10
EMPTY, SMI, STEPS = "Empty hook", "rocm-smi --showmeminfo vram", "Today's steps"
DOCKER = TREE / "usr/bin/docker"
# rocm-smi exits 2 for lack of clocks. rocminfo gives up at once without a real /dev/kfd, so this
# is quicker than on a real node.
STEPS_SCRIPT = ("set -e; rocm-smi || [ $? = 2 ]; rocminfo || :; rocminfo | grep -c gfx || :; "
                f"{DOCKER} ps; {DOCKER} info; df -h")


def rivals(node):
    """They read only the real /sys. Their time includes its mount, about 3 ms."""
    def on_node(script):
        return ["unshare", "-m", "sh", "-c", f"exec 2>&1; mount -B {node.sys} /sys; {script}"]

    if "TEST_ISOLATED" not in os.environ or not shutil.which("rocm-smi"):
        return {}
    has_steps = shutil.which("rocminfo") and DOCKER.exists()
    return {SMI: on_node(f"exec {SMI}"), **({STEPS: on_node(STEPS_SCRIPT)} if has_steps else {})}


def measure(kind, firmware_usec):
    with Rig() as rig:
        node, engine = rig.simulate(kind), rig.add_engine()
        rig.configure("[daemon]\ninterval = 10s")
        runner = rig.add_runner(DOCKER_HOST=engine.host).start()
        if firmware_usec:
            strain.attach(rig).firmware_usec = firmware_usec
        rig.start_daemon()
        watch, variables = Stopwatch(rig), {**rig.environment, **rig.daemon_variables}
        commands = {
            EMPTY: watch.empty, "Started hook": watch.started, "Completed hook": watch.completed,
            "runner-health check": ["env", *(f"{k}={v}" for k, v in variables.items()),
                                    *rig.command("check", "--sysroot", rig.sysroot)],
            **({} if firmware_usec else rivals(node))}

        times = {name: [] for name in commands}
        for number in range(ROUNDS):
            # A new job each time, so that no call is a repeat.
            job = runner.begin_job()
            # The runner empties this folder for each job.
            (job.temp / "runner-health.env").unlink(missing_ok=True)
            for name, command in commands.items():
                if "hook" in name or number % SLOW_EVERY == 0:
                    until_quiet(rig)
                    times[name].append(watch.milliseconds(job, command))
            job.end()
        return times


def cell(times, name):
    if name not in times:
        return ""
    median = statistics.median(times[name])
    return (f"{median:.1f} / {percentile_99(times[name]):.1f} / "
            f"{median / statistics.median(times[EMPTY]):.1f} x")


def main():
    nodes = {"8 x MI300X": measure("mi300x", 0), "In 64 partitions": measure("mi300x-cpx", 0),
             "With 2 ms for each firmware read": measure("mi300x", 2000)}
    print_table(["Median / 99th percentile, ms / x empty", *nodes],
                [[name, *(cell(times, name) for times in nodes.values())]
                 for name in nodes["8 x MI300X"]])
