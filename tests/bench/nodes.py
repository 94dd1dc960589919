"""The two nodes on which every command is timed. The large one differs in kind from that of
scale.py, against which the code was profiled."""

import json
import os
import random
import signal
import subprocess
import time
from dataclasses import dataclass

from sim.github import GitHub
from support import rocr
from support.rig import SOURCE


@dataclass
class Size:
    kind: str
    busy_runners: int = 0
    engines: int = 1
    containers: int = 0
    images: int = 0
    other_processes: int = 0
    other_pci_devices: int = 0
    records: int = 100
    fleet: int = 10


SMALL = Size("mi300x")
LARGE = Size("mi300x-cpx", busy_runners=24, engines=3, containers=300, images=150,
             other_processes=1000, other_pci_devices=300, records=20_000, fleet=1000)
RANKS = 2


def write_history(rig, count, runners):
    record, dice = json.loads((SOURCE / "tests/data/history-2.jsonl").read_text()), random.Random(1)
    rig.state_dir.mkdir()
    with open(rig.state_dir / "history.jsonl", "w") as file:
        for age in range(count, 0, -1):
            date = time.strftime("%FT%TZ", time.gmtime(time.time() - 300 * age))
            print(json.dumps({
                **record, "id": f"0-{age}", "time": date, "started": date, "ended": date,
                "runner": dice.choice(runners), "run_id": str(age),
                "repository": f"example/project{dice.randrange(40)}",
                **({"result": "succeeded", "failed_step": None} if age % 10 else {})}), file=file)


def start_loop(rig, runner):
    """Starts the listener again whenever the daemon allows it."""
    script = (f"while {rig.bin}/runner-health-hook wait {runner.name}; do "
              f"{runner.directory}/bin/Runner.Listener -c 'read line'; done")
    loop = rig.spawn("bash", "-c", script, cwd=runner.directory, stdin=subprocess.PIPE,
                     stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True,
                     env={"PATH": os.defpath, "RUNNER_HEALTH_SOCKET": str(rig.socket)})
    rig.cleanups.callback(os.killpg, loop.pid, signal.SIGKILL)


class Scene:
    """`runner` takes the jobs that are timed. "looped" is the one to hold and restart, and
    `stranger` is not enrolled."""

    def __init__(self, rig, size):
        self.rig, node = rig, rig.simulate(size.kind)
        partitions = node.kind.partitions
        rig.configure("[daemon]\ninterval = 10s\n[compute]\nenabled = no")
        if rocr.is_available():
            rocr.install(rig)
        for number in range(size.other_pci_devices):
            node.add_pci(node.sys / f"devices/pci0001:00/0001:{number // 8:02x}:00.{number % 8}",
                         0x1022, 0x14a0, 0x060000)
        for _ in range(size.other_processes):
            rig.spawn("sleep", "3600")
        self.github = GitHub(rig)
        for number in range(size.fleet):
            self.github.add(f"node{number}", "MI300")
        engines = [rig.add_engine(f"docker{number}.sock") for number in range(size.engines)]
        for number in range(size.containers):
            engines[number % size.engines].add_container(f"c{number}", mount="/data")
        for number in range(size.images):
            engines[number % size.engines].add_image(f"example/image{number}")

        def add(name, device, **options):
            return rig.add_runner(name, ROCR_VISIBLE_DEVICES=str(device), **options,
                                  DOCKER_HOST=engines[device % size.engines].host)

        last = len(node.gpus) * partitions - 1
        self.runner = add("a", last - partitions).start()
        self.stranger = add("stranger", last, section=None)
        looped = add("looped", last - 2 * partitions)
        busy = {device: add(f"busy{device}", device).start() for device in range(size.busy_runners)}
        write_history(rig, size.records, ["a", *(runner.name for runner in busy.values())])
        rig.start_daemon()
        start_loop(rig, looped)
        rig.until_verdict("healthy", 120)
        self.jobs = {}
        for device, runner in busy.items():
            job = runner.begin_job().admit()
            self.jobs[job] = [job.spawn() for _ in range(RANKS)]
            for pid in self.jobs[job]:
                node.gpus[device // partitions].hold(pid, 1 << 30, device % partitions)
        rig.until_state("looped", "idle")

    def end_jobs(self):
        for job, ranks in self.jobs.items():
            for pid in ranks:
                os.kill(pid, signal.SIGKILL)
                self.rig.node.release(pid)
        for job in self.jobs:
            job.end()
        self.rig.until(lambda report: not any(runner["busy"] for runner in report["runners"]))
