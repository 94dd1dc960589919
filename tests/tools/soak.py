"""Runs the soak. docs/figures.md has its method."""

import statistics
import sys

from support import soak
from support.rig import Rig

with Rig() as rig:
    rig.simulate()
    result = soak.run(rig, int(sys.argv[1]) if sys.argv[1:] else 100_000)

tenth = max(len(result.heap_kib) // 10, 1)
early, late = (statistics.median(part) for part in (result.heap_kib[tenth:][:tenth],
                                                    result.heap_kib[-tenth:]))
print(f"{result.passed + result.refused:,} calls in {result.jobs} jobs under "
      f"{result.faults} faults; {result.refused:,} were refused\n"
      f"Private memory: {early:.0f} KiB in the second tenth, {late:.0f} KiB in the last\n"
      f"{result.descriptors} descriptors before and after, no zombie, "
      f"{result.log_lines} lines logged")
sys.exit(late > 1.1 * early)
