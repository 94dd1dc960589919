"""Runs the benchmarks that are named, or all. docs/figures.md has their method."""

import importlib
import sys
import time

# The part "churn" takes longer than all of these together, so it runs only when it is named.
PARTS = ("notice", "comeback", "hooks", "commands", "results", "idle", "crowd", "scale", "history",
         "cleanup", "compute", "repair")

for name in sys.argv[1:]:
    if name not in (*PARTS, "churn"):
        sys.exit(f"There is no benchmark {name}. BENCH takes {', '.join(PARTS)} and churn.")
for name in sys.argv[1:] or PARTS:
    start = time.monotonic()
    importlib.import_module(f"bench.{name}").main()
    print(f"\n(BENCH={name} took {time.monotonic() - start:.0f} s)", flush=True)
