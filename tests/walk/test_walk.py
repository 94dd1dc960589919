"""Seeded random walks of faults, jobs, commands, crashes and reboots, against a small model.

WALK_SEEDS=1-100 picks the seeds, and WALK_STEPS=60 their length. A walk that fails prints its steps
as WALK_REPLAY='[...]', which plays them again. WALK_SHRINK=300 spends that many seconds on making
them fewer."""

import json
import os
import time
from dataclasses import dataclass

import pytest

from support.rig import Rig
from walk.steps import make_steps, style_of
from walk.walker import Walk

pytestmark = pytest.mark.root


@dataclass
class Failure:
    steps: list  # As far as the one that failed.
    error: str
    log: str


def play(steps):
    """Returns a Failure, or None."""
    with Rig() as rig:
        n_begun = 1
        try:
            walk = Walk(rig, steps[0][1])
            for n_begun, step in enumerate(steps[1:], 2):
                walk.take(*step)
            walk.finish()
        except AssertionError as error:
            return Failure(steps[:n_begun], str(error), rig.log.read_text())
    return None


def shrink(failure, seconds):
    deadline, size = time.monotonic() + seconds, len(failure.steps) // 2
    while size > 0:
        at = 1
        while at < len(failure.steps) and time.monotonic() < deadline:
            if shorter := play(failure.steps[:at] + failure.steps[at + size:]):
                failure = shorter
            else:
                at += size
        size //= 2
    return failure


def list_walks():
    if "WALK_REPLAY" in os.environ:
        return [pytest.param(json.loads(os.environ["WALK_REPLAY"]), id="replay")]
    first, _, last = os.environ.get("WALK_SEEDS", "1-4").partition("-")
    return [pytest.param(make_steps(seed, int(os.environ.get("WALK_STEPS", 60))),
                         id=f"{seed}-{style_of(seed)}",
                         marks=[pytest.mark.rocr] if style_of(seed) == "compute" else [])
            for seed in range(int(first), int(last or first) + 1)]


@pytest.mark.parametrize("steps", list_walks())
def test_daemon_agrees_with_the_model(steps):
    """Whatever came before, a runner is out just when it is held or sick, no job is harmed, and
    each job has one record."""
    if failure := play(steps):
        failure = shrink(failure, int(os.environ.get("WALK_SHRINK", 0)))
        pytest.fail(f"{failure.log[-3000:]}\nWALK_REPLAY='{json.dumps(failure.steps)}'\n"
                    f"{failure.error[:2500]}", pytrace=False)
