"""Runs the benchmarks that are named, or all. docs/figures.md has their method."""

import importlib
import sys

# The part "churn" takes longer than all of these together, so it runs only when it is named.
PARTS = ("notice", "hooks", "results", "idle", "crowd", "scale", "history", "cleanup", "compute",
         "repair")

for name in sys.argv[1:] or PARTS:
    importlib.import_module(f"bench.{name}").main()
