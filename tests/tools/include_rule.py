"""Checks that each folder includes only the layers below it, and that checks stay pure."""

import re
import sys
from pathlib import Path

BELOW_NODE = ("common/", "config/", "probes/", "checks/", "node/")
ALLOWED = {
    "common": BELOW_NODE[:1],
    "config": BELOW_NODE[:2],
    "probes": BELOW_NODE[:3],
    "checks": ("common/", "config/settings.h", "probes/facts.h", "checks/"),
    "node": BELOW_NODE,
    "clients": (*BELOW_NODE[:2], "clients/"),
    "daemon": (*BELOW_NODE, "clients/", "daemon/"),
    "cli": (*BELOW_NODE, "clients/", "cli/"),
}
IMPURE = re.compile(r"\b(now_usec|moment_now|clock_usec|open|fopen|stat|file_read\w*|process_read"
                    r"\w*|process_is_alive|getenv)\(")


def violations(root):
    for folder, allowed in ALLOWED.items():
        for path in sorted((root / folder).rglob("*.[ch]")):
            for number, line in enumerate(path.read_text().splitlines(), 1):
                include = re.match(r'#include "(.*)"', line)
                if include and not include[1].startswith(allowed):
                    yield f"{path}:{number}: {folder}/ may not include {include[1]}"
                if folder == "checks" and IMPURE.search(line):
                    yield f"{path}:{number}: a check may use neither I/O nor the clock"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path())) or 0)
