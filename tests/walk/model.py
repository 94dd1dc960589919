"""What the manual says of a node with three runners and four GPUs. It never asks the daemon.

A runner goes by its key in GPUS, a GPU by its number, and the whole node by "node"."""

from collections import Counter

GPUS = {"a": (0, 1), "b": (2,), "c": (3,)}
N_GPUS = 4
# Each kind of fault, and the check that finds it.
GPU_FAULTS = {"leak": "gpu.memory", "access": "gpu.access", "open": "gpu.open",
              "hot": "gpu.sensors"}
OWN_FAULTS = {"docker": "docker.engine", "arch": "gpu.inventory", "full": "disk.space",
              "readonly": "disk.writable"}
CHECKS = {**GPU_FAULTS, **OWN_FAULTS}
# A started hook measures these afresh. It knows the rest from the last round.
SEEN_BY_HOOK = {"leak", "access", *OWN_FAULTS}
# A running job may be their cause, or keeps them from being measured.
HIDDEN_BY_JOB = {"leak", "hot", "open"}


class Model:
    def __init__(self):
        self.faults, self.holds, self.ignores = set(), set(), set()
        self.mode, self.enrolled, self.has_typo = "enforce", set(GPUS), False
        self.busy = set()
        self.is_drained = False  # The node is held and its jobs have ended, so no GPU is read.
        self.errors, self.forgiven = Counter(), Counter()
        self.latches = {}  # By GPU: "set", "rebooted" or "for good".
        self.reprieved = set()  # The GPUs whose latch a reboot has ended.

    def is_ignored(self, check, gpu=None):
        return (check, None) in self.ignores or (check, gpu) in self.ignores

    def faults_of(self, key):
        return {kind for kind, at in self.faults
                if at in (key, *GPUS[key]) and not self.is_ignored(CHECKS[kind], at)}

    def has_slow_fault(self, key):
        return any(kind not in SEEN_BY_HOOK and at in GPUS[key] for kind, at in self.faults)

    def covered_by(self, hold):
        return {key for key in GPUS if hold in ("node", key, *GPUS[key])}

    def is_held(self, key):
        return any(key in self.covered_by(hold) for hold in self.holds)

    def is_latched(self, key):
        return any(gpu in self.latches and not self.is_ignored("gpu.ras", gpu) for gpu in GPUS[key])

    def is_sick(self, key):
        """None where the manual leaves it open."""
        faults = self.faults_of(key)
        if "node" in self.holds:
            return None
        if self.is_latched(key) or faults - HIDDEN_BY_JOB:
            return True
        return None if faults and key in self.busy else bool(faults)

    def is_out(self, key):
        """None where the manual leaves it open."""
        return key in self.enrolled and (
            self.is_held(key) or (self.mode == "enforce" and self.is_sick(key)))

    def is_barred(self, key):
        """Whether it is out for something that outlives the daemon."""
        return key in self.enrolled and (
            self.is_held(key) or (self.mode == "enforce" and self.is_latched(key)))

    def is_cleaned_up_after(self, key):
        return key in self.enrolled and self.mode != "observe"

    def update_drained(self):
        self.is_drained = "node" in self.holds and (
            self.is_drained or not self.busy & self.enrolled)

    def has_new_errors(self, gpu):
        return self.errors[gpu] > self.forgiven[gpu]

    def latch_after_reading(self, gpu):
        latch = self.latches.get(gpu)
        if self.is_drained:
            return latch
        if self.has_new_errors(gpu) and not self.is_ignored("gpu.ras", gpu):
            return "for good" if gpu in self.reprieved else "set"
        return None if latch == "rebooted" and not self.has_new_errors(gpu) else latch

    def has_latches_in_flux(self):
        return any(self.latch_after_reading(gpu) != self.latches.get(gpu) for gpu in range(N_GPUS))

    def read_errors(self):
        for gpu in range(N_GPUS):
            if latch := self.latch_after_reading(gpu):
                self.latches[gpu] = latch
            elif self.latches.pop(gpu, None):
                self.reprieved.add(gpu)

    def clear(self, gpu):
        for each in range(N_GPUS) if gpu is None else [gpu]:
            self.forgiven[each] = self.errors[each]
            self.latches.pop(each, None)
            self.reprieved.discard(each)

    def ignore(self, check, gpu, on):
        if on:
            self.ignores.add((check, gpu))
        else:
            self.ignores = {each for each in self.ignores
                            if each[0] != check or gpu not in (None, each[1])}

    def reboot(self):
        self.busy.clear()
        self.errors, self.forgiven = Counter(), Counter()
        self.latches = {gpu: "rebooted" if latch == "set" else latch
                        for gpu, latch in self.latches.items()}
