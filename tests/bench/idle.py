"""What the daemon costs between jobs, and how often it asks the GPUs' firmware."""

import statistics
import time

from bench.timing import Stopwatch, cpu_ms_per_round, memory_mib
from sim import strain
from support.rig import Rig


def start(rig, interval):
    rig.simulate()
    rig.configure(f"[daemon]\ninterval = {interval}")
    runner = rig.add_runner(DOCKER_HOST=rig.add_engine().host).start()
    rig.start_daemon()
    return runner


def count(rig, dials, action):
    dials.firmware_reads = dials.device_opens = 0
    action()
    while rig.daemon_children():
        time.sleep(0.01)
    return dials.firmware_reads, dials.device_opens


def main():
    with Rig() as rig:
        runner = start(rig, "100ms")
        runner.begin_job().admit().finish()
        watch, rounds, empty = Stopwatch(rig), [], []
        for _ in range(8):
            rounds.append(cpu_ms_per_round(rig, 0.1, 30))
            empty += (watch.milliseconds_alone(watch.empty) for _ in range(5))
        cpu_ms = statistics.mean(rounds)
        print(f"\nIdle: {cpu_ms:.1f} ms of CPU a round, {cpu_ms / statistics.median(empty):.1f} "
              "times an empty hook; {:.1f} MiB PSS, {:.1f} MiB private".format(*memory_mib(rig)))

    with Rig() as rig:
        dials = strain.attach(rig)
        dials.firmware_usec = 2000
        job = (runner := start(rig, "1h")).begin_job()
        count(rig, dials, rig.status)
        counts = {"started hook": count(rig, dials, job.admit),
                  "completed hook": count(rig, dials, job.finish)}
        rig.configure("[daemon]\ninterval = 500ms")
        rig.reload()
        time.sleep(1.25)
        # The slowest of these probes runs every sixth round.
        counts["round, on average"] = [n / 12 for n in count(rig, dials, lambda: time.sleep(6))]
        pid = runner.begin_job().admit().spawn()
        for gpu in rig.node.gpus:
            gpu.hold(pid, 100 << 30)
            gpu.set_metrics(busy=100, gfxclk=2100)
        time.sleep(1)
        counts["round, one busy GPU"] = [n / 12 / len(rig.node.gpus)
                                         for n in count(rig, dials, lambda: time.sleep(6))]
    for name, (reads, opens) in counts.items():
        print(f"{name:20} {reads:6.1f} firmware reads {opens:5.1f} device opens")
