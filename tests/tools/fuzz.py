"""Runs each libFuzzer target from its seeds, and from the inputs that once crashed it."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fuzz.seeds import SEEDS
from support.rig import BUILD, SOURCE


def run(name, seconds, seed):
    crashes = SOURCE / "tests/fuzz/crashes"
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        corpus = Path(scratch, "corpus")
        corpus.mkdir()
        for number, data in enumerate(SEEDS[name]):
            (corpus / str(number)).write_bytes(data if isinstance(data, bytes) else data.encode())
        for path in crashes.glob(f"{name}-*"):
            shutil.copy(path, corpus)
        result = subprocess.run(
            [BUILD / "fuzz" / name, corpus, f"-max_total_time={seconds}", f"-seed={seed}",
             "-timeout=20", "-max_len=8192", "-close_fd_mask=3",
             f"-artifact_prefix={BUILD}/{name}-"],
            env={**os.environ, "TMPDIR": scratch}, capture_output=True, text=True, errors="replace")
    if result.returncode:
        print(f"{name} FAILED; keep its input in {crashes}\n{result.stderr[-5000:]}", flush=True)
    else:
        runs, edges = re.search(r"#(\d+)\s+DONE +cov: (\d+)", result.stderr).groups()
        print(f"{name:12} {int(runs):12,} runs {edges:>6} edges", flush=True)
    return result.returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=sorted(
        path.stem for path in SOURCE.glob("tests/fuzz/targets/*.c")))
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    with ThreadPoolExecutor(options.jobs) as pool:
        sys.exit(any(list(pool.map(lambda name: run(name, options.seconds, options.seed),
                                   options.targets))))


main()
