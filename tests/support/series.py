"""Switches faults on at seeded random moments while a real runner works through a queue."""

import errno
import random
import time
from collections import Counter

from sim.node import GIB
from support.machine import Machine
from support.waiting import wait_until

MOMENTS = ("idle", "acquiring", "started hook", "mid-job", "completed hook")
# Every fourth fault outlasts the slowest acquire and the started hook's wait together.
BRIEF_SECONDS, LONG_SECONDS = 4, 45
REFUSAL = "Runner node unhealthy"


class Series:
    def __init__(self, rig, seed, withdraw=True, acquire_seconds=20):
        self.random, self.node = random.Random(seed), rig.simulate()
        self.acquire_seconds = acquire_seconds
        rig.config.write_text("[daemon]\ninterval = 500ms\nbackoff_limit = 0\n")
        if not withdraw:
            rig.leave_listeners_running()
        self.machine = Machine(rig)
        # Earlier hooks run just before ours, so they can tell when ours is about to.
        self.marks = {moment: rig.folder / "a" / moment.replace(" ", "-") for moment in MOMENTS}
        hooks = {}
        for name in "started", "completed":
            hook = hooks[f"ACTIONS_RUNNER_HOOK_JOB_{name.upper()}"] = rig.folder / f"{name}.sh"
            hook.write_text(f": >{self.marks[f'{name} hook']}\n")
        self.runner = self.machine.add_runner(**hooks)
        self.machine.boot().enroll_and_start(self.runner)
        self.queued, self.counts = 0, Counter()

    def unfinished(self):
        return self.queued - len(self.runner.events("completejob"))

    def fill_queue(self, size=2, slow=False):
        for _ in range(size - self.unfinished()):
            self.queued += 1
            delay = self.random.uniform(0.2, self.acquire_seconds) if slow else 0.2
            self.runner.queue(f"job{self.queued}", f": >{self.marks['mid-job']}; sleep 0.3",
                              delay={"acquirejob": delay})

    def choose_fault(self):
        gpu = self.random.choice(self.node.gpus)
        return self.random.choice([
            lambda on: gpu.leak(100 * GIB * on),
            lambda on: gpu.set_device(**({"open_error": errno.EIO} if on else {})),
            lambda on: gpu.render_node().chmod(0o600 if on else 0o660)])

    def reach(self, moment):
        self.machine.until(lambda report: report["verdict"] == "healthy" and
                           report.runner("a")["state"] in ("idle", "busy"), 60)
        if moment in ("idle", "acquiring"):
            wait_until(lambda: self.unfinished() == 0, 180, lambda: "a job was lost", pace=0.05)
            self.machine.until_state("a", "idle")
        if moment == "idle":
            time.sleep(self.random.uniform(0, 1))
            return
        acquired = len(self.runner.events("acquirejob"))
        self.marks[moment].unlink(missing_ok=True)
        self.fill_queue(slow=moment == "acquiring")
        if moment == "acquiring":
            self.runner.until_event("acquirejob", count=acquired + 1)
        else:
            wait_until(self.marks[moment].exists, 180, lambda: "a job was lost", pace=0.001)
        time.sleep(self.random.uniform(0, 0.01 if "hook" in moment else 0.2))

    def play_round(self, moment, seconds):
        switch = self.choose_fault()
        arrival = self.random.uniform(0, 2) if moment == "idle" else 0
        self.reach(moment)
        switch(True)
        began, known = time.time(), None
        while time.time() < began + seconds:
            if time.time() >= began + arrival:
                self.fill_queue(slow=self.random.random() < 0.25)
            if not known and self.machine.status().runner("a")["verdict"] == "unhealthy":
                known = time.time()
            time.sleep(0.05)
        # One that was offered before then was already being acquired.
        offered = {e["job"] for e in self.runner.events("offered") if known and e["time"] > known}
        taken = [e for e in self.runner.events("acquirejob") if e["job"] in offered]
        switch(False)
        self.counts.update({"rounds": 1, "faults seen": bool(known),
                            "jobs taken with the fault known": len(taken)})

    def play(self, rounds, long_seconds=LONG_SECONDS):
        for number in range(rounds):
            self.play_round(MOMENTS[number % len(MOMENTS)],
                            long_seconds if number % 4 == 3 else BRIEF_SECONDS)
        wait_until(lambda: self.unfinished() == 0, 180, lambda: "a job was lost", pace=0.1)
        for job in self.runner.events("completejob"):
            refused = any(note.get("title") == REFUSAL for note in job["annotations"])
            outcome = "passed" if job["result"] == "succeeded" else "harmed"
            self.counts[f"jobs {'refused at the gate' if refused else outcome}"] += 1
        return self.counts
