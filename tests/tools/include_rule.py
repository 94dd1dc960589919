"""Checks the order of the layers, that no files use each other, and that checks stay pure.

Run it with the folder of the built objects."""

import graphlib
import re
import subprocess
import sys
from pathlib import Path

# Each may include those before it. A file belongs to the longest that its path starts with.
CORE = ["common/", "config/", "model/", "probes/", "checks/",
        "node/sampling/", "node/policy/", "node/storage/", "node/"]
DAEMON = ["daemon/state/", "daemon/jobs/", "daemon/cleanup/remedies/", "daemon/cleanup/",
          "daemon/service/", "daemon/repair/", "daemon/report/", "daemon/api/", "daemon/triggers/",
          "daemon/"]
ORDERS = [[*CORE, "clients/", *DAEMON], [*CORE, "clients/", "hook/", "cli/"],
          [*CORE, "gpu-test/"]]
# These may include less than their place in the order allows.
NARROWER = {
    "checks/": ("common/", "config/settings.h", "probes/facts.h", "checks/"),
    "node/policy/": ("common/", "config/settings.h", "model/", "node/policy/"),
    "clients/": ("common/", "config/", "clients/"),
    "hook/": ("common/", "config/variables.h", "model/actions.h", "node/storage/state.h", "hook/"),
    "gpu-test/": ("common/", "model/gpu-test.h", "gpu-test/"),
}
PURE = ("checks/", "node/policy/")
IMPURE = re.compile(r"\b(now_usec|moment_now|clock_usec|open|fopen|stat|file_read\w*|process_read"
                    r"\w*|process_is_alive|getenv)\(")
WIRING = {"main.c", "daemon.c", "daemon.h"}


def layer_of(path):
    return max((layer for order in ORDERS for layer in order if path.startswith(layer)),
               key=len, default=None)


def may_include(layer, header):
    if header == "node/private.h":
        return layer == "node/"
    if layer in NARROWER:
        return header.startswith(NARROWER[layer])
    return any(layer_of(header) in order[:order.index(layer) + 1]
               for order in ORDERS if layer in order)


def check_source(path):
    layer = layer_of(str(path))
    if layer == "daemon/" and str(path.relative_to("daemon")) not in WIRING:
        yield f"{path}: it belongs in one of daemon/'s six folders"
    for number, line in enumerate(path.read_text().splitlines(), 1):
        include = re.match(r'#include "(.*)"', line)
        if include and not may_include(layer, include[1]):
            yield f"{path}:{number}: {layer} may not include {include[1]}"
        if layer in PURE and IMPURE.search(line):
            yield f"{path}:{number}: {layer} may use neither I/O nor the clock"


def check_uses(sources, objects):
    """By the symbols, since a shared header would hide who calls whom."""
    owners, wanted = {}, {}
    source_of = {f"{objects / source.with_suffix('.o')}:": source for source in sources}
    listing = subprocess.run(["nm", "-AgP", *(name[:-1] for name in source_of)], check=True,
                             capture_output=True, text=True).stdout
    for file, name, kind, *_ in map(str.split, listing.splitlines()):
        if kind == "U":
            wanted.setdefault(source_of[file], []).append(name)
        else:
            owners[name] = source_of[file]
    uses = {source: {owners[name] for name in names if name in owners}
            for source, names in wanted.items()}
    while True:
        try:
            return graphlib.TopologicalSorter(uses).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1]
            yield "these use each other: " + ", ".join(map(str, cycle[1:]))
            uses[cycle[1]].remove(cycle[0])


def violations(objects):
    folders = {layer.split("/")[0] for order in ORDERS for layer in order}
    files = sorted(path for folder in folders for path in Path(folder).rglob("*.[ch]")
                   if not path.match("gpu-test/kernel/*"))
    for path in files:
        yield from check_source(path)
    yield from check_uses([path for path in files if path.suffix == ".c"], objects)


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(sys.argv[1]))) or 0)
