"""Plays a long series of faults, and prints what became of the jobs. See docs/figures.md."""

import argparse
import json
import os
import subprocess
import sys
from collections import Counter

from support.rig import SOURCE, Rig
from support.series import Series

ROUNDS_PER_MACHINE = 20


def play_side_by_side(arguments):
    """Each machine has a process namespace of its own, and plays a share of the rounds."""
    shares = [min(ROUNDS_PER_MACHINE, arguments.rounds - first)
              for first in range(0, arguments.rounds, ROUNDS_PER_MACHINE)]
    counts = Counter()
    for first in range(0, len(shares), arguments.machines):
        players = [subprocess.Popen(
            [SOURCE / "tests/tools/worker", "-m", "tools.series", "--alone", f"--rounds={rounds}",
             f"--seed={arguments.seed + number}", *["--hook-alone"] * arguments.hook_alone],
            stdout=subprocess.PIPE)
            for number, rounds in enumerate(shares[first:first + arguments.machines], first)]
        for player in players:
            output = player.communicate()[0]
            counts.update({"series cut short": 1} if player.returncode else json.loads(output))
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--machines", type=int, default=5, help="how many play at once")
    parser.add_argument("--hook-alone", action="store_true", help="never withdraw the runner")
    parser.add_argument("--alone", action="store_true", help="play on one machine, and print JSON")
    arguments = parser.parse_args()
    if "TEST_ISOLATED" not in os.environ:
        parser.error("needs root, with namespaces")
    if arguments.alone:
        with Rig() as rig:
            series = Series(rig, arguments.seed, not arguments.hook_alone)
            print(json.dumps(series.play(arguments.rounds)))
        return 0
    counts = play_side_by_side(arguments)
    for name in ("rounds", "faults seen", "jobs passed", "jobs refused at the gate",
                 "jobs harmed", "jobs taken with the fault known", "series cut short"):
        print(f"{counts[name]:6} {name}")
    return int(counts["jobs harmed"] + counts["series cut short"] > 0)


if __name__ == "__main__":
    sys.exit(main())
