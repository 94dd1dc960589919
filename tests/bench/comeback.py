"""From a fault's end to the runner polling again: the real runner under real systemd, with the
default settings."""

import statistics
import time

from bench.timing import print_table
from sim.node import put
from support import machine as machines
from support import real_runner
from support.rig import Rig
from support.waiting import wait_until

RUNS = 3


def lose_render_node(gpu):
    gpu.render_node().unlink()
    return gpu.set_device


def leak_vram(gpu):
    gpu.leak(50 << 30)
    return lambda: gpu.leak(0)


def overheat(gpu):
    usual = gpu.sensor("junction").read_bytes()
    put(gpu.sensor("junction"), 120_000)
    return lambda: put(gpu.sensor("junction"), usual)


# Each begins a fault, and returns what ends it. Nothing signals that end.
FAULTS = {"A render node comes back": lose_render_node, "Leaked VRAM is freed": leak_vram,
          "A GPU cools down": overheat}


def seconds_until_polling(machine, runner, fault, gpu):
    end = fault(gpu)
    # A reload begins a round. The fault then ends just after a sample, which is the worst moment.
    machine.request("POST", "/v1/reload")
    machine.until_state("a", "withdrawn", timeout=60)
    sessions, start = len(runner.events("session")), time.time()
    end()
    runner.until_event("session", count=sessions + 1)
    session = runner.events("session")[-1]["time"]
    polls = wait_until(lambda: [poll for poll in runner.events("poll") if poll["time"] >= session])
    machine.until_state("a", "idle")
    # A fault that keeps coming back would meet the back-off.
    machine.request("POST", "/v1/clear", {})
    return polls[0]["time"] - start


def main():
    if not (machines.TREE.with_suffix(".ready").exists() and real_runner.is_available()):
        print("\nThe runner's return is left out: it needs root, and micromamba for the runner.")
        return
    with Rig() as rig:
        node = rig.simulate()
        rig.config.write_text("")
        machine = machines.Machine(rig)
        runner = machine.add_runner()
        machine.boot().enroll_and_start(runner)
        times = {name: [seconds_until_polling(machine, runner, fault, node.gpus[run])
                        for run in range(RUNS)] for name, fault in FAULTS.items()}
    print_table(["Until the runner polls again", "Median, s", "Most, s"],
                [[name, statistics.median(values), max(values)] for name, values in times.items()])
