"""Switches faults on at seeded random moments while a real runner works through a queue."""

import errno
import random
import time
from collections import Counter

from sim.node import GIB
from support.machine import Machine
from support.waiting import wait_until

MOMENTS = ("idle", "acquiring", "started hook", "mid-job", "completed hook")
FAULT_SECONDS = 4
REFUSAL = "Runner node unhealthy"


class Series:
    def __init__(self, rig, seed, withdraw=True):
        self.random, self.node = random.Random(seed), rig.simulate()
        self.machine = Machine(rig)
        self.machine.configure("[daemon]\ninterval = 500ms\nbackoff_limit = 0\nrecover_samples = 1"
                               f"\n[local]\nenabled = {withdraw}")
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

    def fill_queue(self, size=2):
        for _ in range(size - self.unfinished()):
            self.queued += 1
            self.runner.queue(f"job{self.queued}", f": >{self.marks['mid-job']}; sleep 0.3",
                              delay={"acquirejob": 0.2})

    def choose_fault(self):
        gpu = self.random.choice(self.node.gpus)
        return self.random.choice([
            lambda on: gpu.leak(100 * GIB * on),
            lambda on: gpu.set_device(**({"open_error": errno.EIO} if on else {})),
            lambda on: gpu.render_node().chmod(0o600 if on else 0o660)])

    def reach(self, moment):
        self.machine.until(lambda report: report["verdict"] == "healthy" and
                           report.runner("a")["state"] in ("idle", "busy"), 60)
        if moment == "idle":
            wait_until(lambda: self.unfinished() == 0, 90, pace=0.05)
            self.machine.until_state("a", "idle")
            time.sleep(self.random.uniform(0, 1))
            return
        acquired = len(self.runner.events("acquirejob"))
        self.marks[moment].unlink(missing_ok=True)
        self.fill_queue()
        if moment == "acquiring":
            self.runner.until_event("acquirejob", count=acquired + 1)
        else:
            wait_until(self.marks[moment].exists, 90, pace=0.001)
        time.sleep(self.random.uniform(0, 0.01 if "hook" in moment else 0.2))

    def play_round(self, moment):
        switch = self.choose_fault()
        arrival = self.random.uniform(0, 2) if moment == "idle" else 0
        self.reach(moment)
        switch(True)
        began, known = time.time(), None
        while time.time() < began + FAULT_SECONDS:
            if time.time() >= began + arrival:
                self.fill_queue()
            if not known and self.machine.status().runner("a")["verdict"] == "unhealthy":
                known = time.time()
            time.sleep(0.05)
        # One that was offered before then was already being acquired.
        offered = {e["job"] for e in self.runner.events("offered") if known and e["time"] > known}
        taken = [e for e in self.runner.events("acquirejob") if e["job"] in offered]
        switch(False)
        self.counts.update({"rounds": 1, "faults seen": bool(known),
                            "jobs taken with the fault known": len(taken)})

    def play(self, rounds):
        for number in range(rounds):
            self.play_round(MOMENTS[number % len(MOMENTS)])
        wait_until(lambda: self.unfinished() == 0, 120, lambda: "a job was lost", pace=0.1)
        for job in self.runner.events("completejob"):
            refused = any(note.get("title") == REFUSAL for note in job["annotations"])
            outcome = "passed" if job["result"] == "succeeded" else "harmed"
            self.counts[f"jobs {'refused at the gate' if refused else outcome}"] += 1
        return self.counts
