"""Runs the benchmarks that are named, or all. docs/figures.md has their method."""

import importlib
import sys

PARTS = "notice", "hooks", "results", "idle", "crowd", "scale", "history", "cleanup", "compute", "repair"

for name in sys.argv[1:] or PARTS:
    importlib.import_module(f"bench.{name}").main()
