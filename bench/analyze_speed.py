"""Compare the CPU time of `gpuroom analyze` with that of Python's `csv` module, and show that its memory stays flat."""

import argparse
import csv
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

from rig import Table

TOTAL_MIB = 81_920
TARGET_RATIO = 14.7
# The MiB in use, given the position in the log from 0 to 1.
Usage = Callable[[float, random.Random], float]
# Name: GPUs, seconds between samples, use.
LOGS: dict[str, tuple[int, float, Usage]] = {
    "8 GPUs each second, ripple": (8, 1, lambda share, rng: 40_000 + rng.uniform(0, 500)),
    "1 GPU at 10 Hz, leak": (1, 0.1, lambda share, rng: 10_000 + 70_000 * share),
    "1 GPU each 5 s, leak with ripple": (1, 5, lambda share, rng: 10_000 + 70_000 * share + rng.uniform(0, 500)),
    "1 GPU each 5 s, swings near full": (1, 5, lambda share, rng: rng.uniform(30_000, 80_000)),
    "1 GPU each minute, swings near full": (1, 60, lambda share, rng: rng.uniform(30_000, 80_000)),
    # The two logs above have so many alerts that the list fills up, after which the rules rest. Here they never do.
    "1 GPU each minute, always near full": (1, 60, lambda share, rng: rng.uniform(74_000, 78_000)),
}


def write_log(path: Path, rows: int, gpus: int, every_s: float, usage: Usage) -> None:
    rng, start = random.Random(1), datetime(2026, 1, 5)
    with path.open("w") as log:
        print("timestamp, index, memory.used [MiB], memory.total [MiB], utilization.gpu [%]", file=log)
        for row in range(rows):
            stamp = (start + timedelta(seconds=row // gpus * every_s)).isoformat(" ", "milliseconds").replace("-", "/")
            print(f"{stamp}, {row % gpus}, {usage(row / rows, rng):.0f} MiB, {TOTAL_MIB} MiB, 90 %", file=log)


def measure(path: Path) -> tuple[float, float, float]:
    """The CPU seconds of `analyze` with its start, those of one pass of `csv`, and the peak resident MiB of `analyze`.

    A core's speed changes with the machine's other work. So the two share one core for the same period.
    """
    command = [sys.executable, "-m", "gpuroom", "analyze", str(path), "--json"]
    process, passes, started = subprocess.Popen(command, stdout=subprocess.DEVNULL), 0, time.process_time()
    ended = 0
    while not ended:
        with path.open(newline="") as log:
            for _ in csv.reader(log):
                pass
        passes += 1
        ended, status, usage = os.wait4(process.pid, os.WNOHANG)
    if status:
        sys.exit("gpuroom analyze failed")
    return usage.ru_utime + usage.ru_stime, (time.process_time() - started) / passes, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows, table = parser.parse_args().rows, Table()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        for name, log in LOGS.items():
            write_log(path, rows // 10, *log)
            *_, tenth_mib = measure(path)
            write_log(path, rows, *log)
            analyze_s, csv_s, peak_mib = measure(path)
            table.row(
                f"analyze, {name}",
                f"{analyze_s / csv_s:.1f} × csv, {peak_mib:.0f} MiB",
                f"{analyze_s:.1f} s and {csv_s:.2f} s of CPU; a tenth of the rows: {tenth_mib:.0f} MiB",
                f"at most {TARGET_RATIO} ×, flat memory",
                analyze_s <= TARGET_RATIO * csv_s and peak_mib < 1.5 * tenth_mib,
            )
    table.finish()


if __name__ == "__main__":
    main()
