"""Time `gpuroom analyze` on long logs, and show that its memory does not grow with them."""

import argparse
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
TARGET_S_PER_ROW = 20 / 1_000_000
# The MiB in use, given the position in the log from 0 to 1.
Usage = Callable[[float, random.Random], float]
# Name: GPUs, seconds between samples, use.
LOGS: dict[str, tuple[int, float, Usage]] = {
    "8 GPUs each second, ripple": (8, 1, lambda share, rng: 40_000 + rng.uniform(0, 500)),
    "1 GPU at 10 Hz, leak": (1, 0.1, lambda share, rng: 10_000 + 70_000 * share),
    "1 GPU each 5 s, leak with ripple": (1, 5, lambda share, rng: 10_000 + 70_000 * share + rng.uniform(0, 500)),
    "1 GPU each 5 s, swings near full": (1, 5, lambda share, rng: rng.uniform(30_000, 80_000)),
    "1 GPU each minute, swings near full": (1, 60, lambda share, rng: rng.uniform(30_000, 80_000)),
}


def write_log(path: Path, rows: int, gpus: int, every_s: float, usage: Usage) -> None:
    rng, start = random.Random(1), datetime(2026, 1, 5)
    with path.open("w") as log:
        print("timestamp, index, memory.used [MiB], memory.total [MiB], utilization.gpu [%]", file=log)
        for row in range(rows):
            stamp = (start + timedelta(seconds=row // gpus * every_s)).isoformat(" ", "milliseconds").replace("-", "/")
            print(f"{stamp}, {row % gpus}, {usage(row / rows, rng):.0f} MiB, {TOTAL_MIB} MiB, 90 %", file=log)


def measure(path: Path) -> tuple[float, float]:
    """Wall-clock seconds, and peak resident MiB."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "gpuroom", "analyze", str(path), "--json"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("gpuroom analyze failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows, table = parser.parse_args().rows, Table()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        for name, log in LOGS.items():
            write_log(path, rows // 10, *log)
            _, tenth_mib = measure(path)
            write_log(path, rows, *log)
            wall_s, peak_mib = measure(path)
            target_s = rows * TARGET_S_PER_ROW
            met = wall_s < target_s and peak_mib < 1.5 * tenth_mib
            figures, beside = f"{wall_s:.1f} s, {peak_mib:.0f} MiB", f"a tenth of the rows: {tenth_mib:.0f} MiB"
            table.row(f"analyze, {name}", figures, beside, f"{target_s:g} s, flat memory", met)
    table.finish()


if __name__ == "__main__":
    main()
