"""Time `gpuroom analyze --prometheus` on a real Prometheus with a simulated month, and count what it finds."""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from rig import Table

from support.backfill import History, serve_blocks
from support.lab import Lab

DAYS, SCRAPE_S, SLICE_H = 30, 60, 48
TARGET_S_PER_GPU = 1.5
# Each kind of job: its share, its MiB at a part of its life from 0 to 1, and its utilisation.
JOBS = {
    "healthy": (80, lambda part, rng: 55_000 + rng.uniform(0, 4000), 90),
    "leaks": (4, lambda part, rng: 20_000 + 48_000 * part + rng.uniform(0, 500), 90),
    "near_misses": (4, lambda part, rng: 80_000 if 0.5 < part < 0.51 else 55_000, 90),
    "idle_holders": (6, lambda part, rng: 30_000, 0),
    "oversized": (6, lambda part, rng: 9000 + rng.uniform(0, 200), 60),
}


def fill(folder: Path, gpus: int) -> Counter[str]:
    """Each GPU runs one pod after another, of 3 to 12 hours. Returns the number of each kind."""
    rng, planted = random.Random(1), Counter[str]()
    for first in range(0, DAYS * 24, SLICE_H):
        history = History(SCRAPE_S)
        for gpu in range(gpus):
            start = first
            while start < first + SLICE_H:
                end = start + rng.randint(3, 10)
                end = first + SLICE_H if end > first + SLICE_H - 3 else end
                (kind,) = rng.choices(list(JOBS), [share for share, _, _ in JOBS.values()])
                planted[kind] += 1

                def used(at, kind=kind, start=start, end=end):
                    return JOBS[kind][1]((at - start) / (end - start), random.Random(at))

                labels = {"pod": f"{kind}-{planted[kind]}", "namespace": f"team-{rng.randrange(12)}"}
                history.dcgm(f"node{gpu // 8}", start, end, used, JOBS[kind][2], gpu % 8, **labels)
                start = end
        history.write_blocks(folder)
    return planted


def measure(gpus: int) -> tuple[float, float, str]:
    """Wall-clock seconds, the largest process's peak in MiB, and how the findings compare with what was planted."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lab, planted = Lab(folder, folder), fill(folder / "blocks", gpus)
        try:
            url = serve_blocks(lab, folder / "blocks", "--storage.tsdb.max-block-duration=2h")
            started = time.perf_counter()
            span = ("--since", "2026-03-02", "--until", "2026-03-31", "--step", "5m")
            process = lab.start("analyze", "--prometheus", url, *span, "--json")
            _, status, usage = os.wait4(process.pid, 0)
            wall_s = time.perf_counter() - started
        finally:
            lab.close()
        if status:
            sys.exit(process.log.read_text())
        report = json.loads(process.log.read_text())
    found = [(kind, each["pod"]) for kind in JOBS if kind != "healthy" for each in report[kind]["worst"]]
    right = Counter(kind for kind, pod in set(found) if pod.startswith(kind))
    score = ", ".join(f"{right[kind]} of {planted[kind]} {kind}" for kind in JOBS if kind != "healthy")
    return wall_s, usage.ru_maxrss / 1024, f"{score}, and {len(found) - right.total()} other findings"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=128)
    gpus, table = parser.parse_args().gpus, Table()
    (_, quarter_mib, _), (wall_s, peak_mib, score) = measure(gpus // 4), measure(gpus)
    table.row(
        f"analyze --prometheus, {gpus} simulated GPUs for {DAYS} days",
        f"{wall_s:.0f} s, {peak_mib:.0f} MiB; {score}",
        f"a quarter of the GPUs: {quarter_mib:.0f} MiB",
        f"{gpus * TARGET_S_PER_GPU:g} s, flat memory",
        wall_s < gpus * TARGET_S_PER_GPU and peak_mib < 1.5 * quarter_mib,
    )
    table.finish()


if __name__ == "__main__":
    main()
