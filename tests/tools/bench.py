"""Runs the benchmarks that are named, or all. docs/figures.md has their method."""

import importlib
import sys

for name in sys.argv[1:] or ("notice", "hooks", "idle", "crowd", "scale", "cleanup", "compute"):
    importlib.import_module(f"bench.{name}").main()
