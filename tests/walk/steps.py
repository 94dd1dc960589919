"""Makes a walk from a seed. Every step is valid in every state, so any can be left out."""

import random

from walk.model import CHECKS, GPU_FAULTS, GPUS, N_GPUS, SEEN_BY_HOOK

STYLES = (
    "stay",  # Listeners stay, so jobs reach the hook of a runner that is out.
    "loop",  # Listeners are ended, and the walk plays run.sh.
    "hook",  # There are no rounds, so only a hook's own probes can see a change.
    "compute",  # As "stay", with the built-in test running whenever it may.
)


def style_of(seed):
    return STYLES[seed % len(STYLES)]


def make_steps(seed, count):
    """Each is a list: the name of a method of Walk, and its arguments. The first is the style."""
    dice, style = random.Random(seed), style_of(seed)
    # A render node that does not open fails the built-in test too, which the model leaves out.
    kinds = [kind for kind in CHECKS if (style != "hook" or kind in SEEN_BY_HOOK)
             and (style, kind) != ("compute", "open")]
    steps, faults, holds = [], [], []

    def runner():
        return dice.choice(list(GPUS))

    def gpu():
        return dice.randrange(N_GPUS)

    def fault():
        if faults and dice.random() < 0.35 + 0.2 * len(faults):
            return ["fault", *faults.pop(dice.randrange(len(faults))), False]
        kind = dice.choice(kinds)
        faults.append((kind, gpu() if kind in GPU_FAULTS else runner()))
        return ["fault", *faults[-1], True]

    def hold():
        if holds and dice.random() < 0.4 + 0.25 * len(holds):
            return ["release", holds.pop(dice.randrange(len(holds)))]
        holds.append(dice.choice(["node", runner(), runner(), gpu(), gpu()]))
        return ["hold", holds[-1]]

    def ignore():
        check = dice.choice(["gpu.ras", "gpu.ras", "gpu.memory", "gpu.open", "docker.engine"])
        return ["ignore", check, dice.choice([None, gpu()]) if check.startswith("gpu.") else None,
                dice.random() < 0.5]

    weights = {
        fault: 16, hold: 10, ignore: 4,
        lambda: ["start", runner(), dice.choice([None] * 4 + [0, 0.01, 0.03])]: 18,
        lambda: ["litter", runner()]: 8,
        lambda: ["end", runner(), dice.random() < 0.8]: 16,
        lambda: ["ecc", gpu()]: 0 if style == "hook" else 4,
        lambda: ["clear", dice.choice([None, gpu()])]: 4,
        lambda: ["accept"]: 2,
        lambda: ["set_mode", dice.choice(["enforce"] * 3 + ["warn", "observe"])]: 4,
        lambda: ["reload"]: 2,
        lambda: ["typo", dice.random() < 0.4]: 2,
        lambda: ["set_enrolled", runner(), dice.random() < 0.6]: 4,
        lambda: ["rename", runner()]: 2,
        lambda: ["down", dice.choice(["kill", "kill", "term"])]: 4,
        lambda: ["up"]: 9,
        lambda: ["bounce"]: 5,
        lambda: ["reboot"]: 2,
    }
    for choice in dice.choices(list(weights), list(weights.values()), k=count):
        steps.append(choice())
        if dice.random() < 0.6:
            steps.append(["settle"])
    return [["style", style], *steps]
