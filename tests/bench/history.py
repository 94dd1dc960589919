"""A query for the last day, with and without a long history before it."""

import json
import statistics
import time

from bench.timing import Stopwatch
from support.rig import SOURCE, Rig

OLDER, SECONDS_APART = 100_000, 1800


def write_history(folder, count):
    record = json.loads((SOURCE / "tests/data/history-2.jsonl").read_text())
    folder.mkdir()
    with open(folder / "history.jsonl", "w") as file:
        for age in range(count, 0, -1):
            date = time.strftime("%FT%TZ", time.gmtime(time.time() + 60 - age * SECONDS_APART))
            print(json.dumps({**record, "time": date, "started": date, "ended": date}), file=file)


def main():
    today = 86400 // SECONDS_APART
    with Rig() as short, Rig() as long:
        times = {}
        for rig, count in (short, today), (long, today + OLDER):
            rig.simulate()
            rig.configure("[daemon]\ninterval = 10s\n[history]\nmax_size = 1G")
            write_history(rig.state_dir, count)
            rig.start_daemon()
            assert rig.history("--since", "1d")["matched"] == today
        for _ in range(21):
            for rig in short, long:
                times.setdefault(rig, []).append(Stopwatch(rig).milliseconds_alone(
                    rig.command("--socket", rig.socket, "history", "--since", "1d")))
    alone, behind = map(statistics.median, times.values())
    print(f"\nhistory --since 1d, of {today} records: {alone:.1f} ms, and {behind:.1f} ms behind "
          f"{OLDER:,} older ones: {behind / alone:.2f} x")
