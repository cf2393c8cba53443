#!/usr/bin/env python3
"""Score `gpuroom analyze` on real recordings, beside Prometheus's predict_linear.

    score.py GPUROOM --traces FOLDER [--seed N] [--verbose]

Healthy cases are the recordings not labelled as leaks. Leak cases add a seeded leak, smooth or in steps, to the
settled half of a one-job recording, and end when memory reaches the total. Exit status 0 means the targets hold.
"""

from __future__ import annotations

import argparse
import csv
import json
import math
import random
import statistics
import subprocess
import sys
import tempfile
from bisect import bisect_left, bisect_right
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

STAMP = "%Y/%m/%d %H:%M:%S.%f"
HEADER = "timestamp, index, memory.used [MiB], memory.total [MiB], utilization.gpu [%]"
LEAK_SECONDS = (900, 1800, 7200, 43200, 259200)
Alert = tuple[float, float | None]  # when it fired, and its predicted seconds until the OOM


@dataclass
class Case:
    name: str
    times: list[float]
    used_mib: list[int]
    total_mib: int
    leak_from: float | None = None


def recordings(folder: Path) -> list[tuple[str, Case]]:
    found = []
    for entry in csv.DictReader((folder / "manifest.csv").open()):
        rows = list(csv.reader((folder / entry["file"]).open()))[1:]
        stamps = [datetime.strptime(row[0], STAMP) for row in rows]
        times = [(stamp - stamps[0]).total_seconds() for stamp in stamps]
        used = [int(row[2].split()[0]) for row in rows]
        found.append((entry["label"], Case(Path(entry["file"]).stem, times, used, int(rows[0][3].split()[0]))))
    return found


def leaking(base: Case, seconds: int, rng: random.Random) -> Case:
    settled = base.used_mib[len(base.used_mib) // 2 :]
    base_curve = settled + settled[::-1]
    peak_mib = base.total_mib * rng.uniform(0.25, 0.7)
    scale = peak_mib / max(settled)
    leak_from = rng.choice((0, 0.5)) * seconds
    steps = rng.choice((0, 12, 30))
    case = Case(f"{base.name}, {seconds} s, {steps or 'no'} steps", [], [], base.total_mib, leak_from)
    while not case.used_mib or case.used_mib[-1] < base.total_mib:
        now = len(case.times) * max(5, seconds / 1440)
        share = max(0, now - leak_from) / seconds
        leaked_mib = (math.floor(share * steps) / steps if steps else share) * (base.total_mib - peak_mib)
        case.used_mib.append(
            min(base.total_mib, round(base_curve[len(case.times) % len(base_curve)] * scale + leaked_mib))
        )
        case.times.append(now)
    return case


def cases(folder: Path, seed: int) -> tuple[list[Case], list[Case]]:
    real, rng = recordings(folder), random.Random(seed)
    bases = [case for label, case in real if label in ("flat", "warmup", "swings")]
    leaks = [leaking(base, seconds, rng) for base in bases for seconds in LEAK_SECONDS]
    return [case for label, case in real if not label.startswith("leak")], leaks


def predict_linear(case: Case) -> list[Alert]:
    """`predict_linear(used[10m], 3600) > total` with `for: 5m`, evaluated every 30 s."""
    alerts, true_since = [], None
    for now in range(30, int(case.times[-1]), 30):
        window = slice(bisect_left(case.times, now - 600), bisect_right(case.times, now))
        slope = level = 0.0
        if len(set(case.times[window])) > 1:
            slope, level = statistics.linear_regression([t - now for t in case.times[window]], case.used_mib[window])
        if slope <= 0 or level + slope * 3600 <= case.total_mib:
            true_since = None
        elif true_since is None:
            true_since = now
        elif now - true_since == 300:
            alerts.append((float(now), (case.total_mib - level) / slope))
    return alerts


def analyze(gpuroom: str, case: Case) -> list[Alert]:
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as log:
        print(HEADER, file=log)
        for seconds, mib in zip(case.times, case.used_mib, strict=True):
            stamp = (datetime(2026, 1, 5) + timedelta(seconds=seconds)).strftime(STAMP)[:-3]
            print(f"{stamp}, 0, {mib} MiB, {case.total_mib} MiB, [N/A]", file=log)
        log.flush()
        (gpu,) = json.loads(subprocess.check_output([gpuroom, "analyze", log.name, "--json"]))["gpus"]
    return [(alert["at_seconds"], alert["oom_in_seconds"]) for alert in gpu["alerts"] if alert["kind"] == "leak"]


def score(results: list[tuple[Case, list[Alert]]], verbose: bool = False) -> tuple[int, float, float]:
    """(false alerts, share of leaks announced early, median error of the time left at the first alert)."""
    false, early, errors = 0, [], []
    for case, alerts in results:
        if case.leak_from is None:
            false += len(alerts)
            right = not alerts
        else:
            end = case.times[-1]
            at, predicted_s = next((alert for alert in alerts if alert[0] >= case.leak_from), (end, None))
            right = end - at >= (end - case.leak_from) / 4
            early.append(right)
            if at < end:
                errors.append(math.inf if predicted_s is None else abs(predicted_s / (end - at) - 1))
        if verbose and not right:
            print(f"wrong on {case.name}: {alerts[:3]}")
    return false, statistics.mean(early), statistics.median(errors or [math.inf])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpuroom")
    parser.add_argument("--traces", type=Path, required=True, help="holds manifest.csv and the series that it lists")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    healthy, leaks = cases(options.traces, options.seed)
    both = healthy + leaks
    with ThreadPoolExecutor(2) as pool:
        alerts = list(pool.map(lambda case: analyze(options.gpuroom, case), both))
    ours = score(list(zip(both, alerts, strict=True)), options.verbose)
    baseline = score([(case, predict_linear(case)) for case in both])
    line = "{}: {} false alerts, {:.0%} early, time left off by {:.0%}"
    print(
        f"{len(healthy)} healthy, {len(leaks)} leaks;",
        line.format("gpuroom", *ours) + ";",
        line.format("predict_linear", *baseline),
    )
    return 0 if ours[0] <= baseline[0] / 10 and ours[1] >= 0.95 and ours[2] <= 0.15 else 1


if __name__ == "__main__":
    sys.exit(main())
