"""Holds the table of kernel lines against the kernel trees that are named.

For each, it lists the messages at the level of an error that have no class, and those below that
level that count as a fault. Then it counts."""

import collections
import re
import subprocess
import sys

from support.kernel_source import ERROR_LEVEL, find_messages
from support.rig import BUILD, SOURCE

HEADER = (SOURCE / "model/kernel-events.h").read_text()
KINDS = [name.lower() for name in re.findall(r"^    KERNEL_(\w+),", HEADER, re.M)]
MILD = {"nothing", "contained", "reset_done", "job_bug", "error", "warning", "loaded"}


def classify(messages):
    log = "".join(f"{message.level},0,0,-;{message.line}\n" for message in messages)
    output = subprocess.run([BUILD / "tests/classify"], input=log, text=True, capture_output=True,
                            check=True).stdout
    return [KINDS[int(kind)] if is_known == "1" else None
            for kind, is_known in map(str.split, output.splitlines())]


def report(tree):
    messages = list({message.line: message for message in find_messages(tree)}.values())
    kinds = classify(messages)
    errors = [kind for message, kind in zip(messages, kinds) if message.level <= ERROR_LEVEL]
    for message, kind in zip(messages, kinds):
        if kind is None if message.level <= ERROR_LEVEL else kind and kind not in MILD:
            print(f"{kind or 'no class'}\t{message.path}\t{message.function}\t{message.format}")
    counts = collections.Counter(filter(None, kinds)).most_common()
    print(f"{tree}: {len(messages)} messages, {len(errors)} of them errors, of which "
          f"{errors.count(None)} have no class and warn only if they repeat. Classed: "
          + ", ".join(f"{count} {kind}" for kind, count in counts))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("Name the folder of a kernel's source, as in TREES=/usr/src/linux-source-6.12")
    for each in sys.argv[1:]:
        report(each)
