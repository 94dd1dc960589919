"""Plays a long series of faults, and prints what became of the jobs. See docs/figures.md."""

import argparse
import os

from support.rig import Rig
from support.series import Series


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--hook-alone", action="store_true", help="never withdraw the runner")
    arguments = parser.parse_args()
    if "TEST_ISOLATED" not in os.environ:
        parser.error("needs root, with namespaces")
    with Rig() as rig:
        counts = Series(rig, arguments.seed, not arguments.hook_alone).play(arguments.rounds)
    for name in ("rounds", "faults seen", "jobs passed", "jobs refused at the gate",
                 "jobs harmed", "jobs taken with the fault known"):
        print(f"{counts[name]:6} {name}")


if __name__ == "__main__":
    main()
