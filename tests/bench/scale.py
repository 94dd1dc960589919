"""A usual node beside one that has ten times as much of everything."""

import json
import statistics
import time

from bench.timing import Stopwatch, cpu_ms_per_round, memory_mib
from support.rig import SOURCE, Rig
from support.waiting import wait_until


def seconds_of(action):
    start = time.monotonic()
    action()
    return time.monotonic() - start


def median_ms(action, count):
    return 1000 * statistics.median(seconds_of(action) for _ in range(count))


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


def measure(factor):
    with Rig() as rig:
        runner, watch, hooks = populate(rig, factor), Stopwatch(rig), []
        rig.start_daemon()
        rig.until_verdict("healthy", 120)
        for _ in range(20):
            job = runner.begin_job()
            hooks.append(watch.milliseconds(job, watch.started))
            job.finish()
        results = {"started hook, ms": statistics.median(hooks),
                   "status, ms": median_ms(rig.status, 9),
                   "check, ms": median_ms(rig.check, 9),
                   "history, ms": median_ms(rig.history, 5)}
        rig.configure("[daemon]\ninterval = 2s")
        rig.reload()
        time.sleep(3)
        results["CPU a round, ms"] = cpu_ms_per_round(rig, 2, 12)
        results["PSS, MiB"], results["private memory, MiB"] = memory_mib(rig)
        results["kernel lines, ms"] = 1000 * seconds_for_kernel_lines(rig, 10**5 * factor)
        return results


def main():
    usual, large = measure(1), measure(10)
    print(f"\n{'':20} {'usual':>9} {'10 times':>9} {'ratio':>6}")
    for name in usual:
        print(f"{name:20} {usual[name]:9.1f} {large[name]:9.1f} {large[name] / usual[name]:6.1f}")
