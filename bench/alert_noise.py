#!/usr/bin/env python3
"""Count the messages that real recordings would send, beside the usual rule `used / total > 0.9`.

    alert_noise.py --traces FOLDER

A message is an alert that begins at, or rises to, `warning` or `critical`. Recordings that ended in a real OOM are
counted separately, and each must get a warning. Exit status 0 means that they all do.
"""

import argparse
import csv
import sys
from itertools import pairwise
from pathlib import Path

from gpuroom_agent.analysis.analyze import analyze_log
from gpuroom_agent.analysis.result import AlertRaised
from gpuroom_agent.sources.logs.reader import read_log
from gpuroom_agent.sources.logs.sample import LogOptions, ParseNotes
from gpuroom_core.alerts.thresholds import AlertPolicy

ENDED_IN_OOM = {f"thinktuning-v1-{number}" for number in (1, 2, 3, 4)}


def messages(path: Path) -> list[AlertRaised]:
    with path.open() as log:
        (gpu,) = analyze_log(log, LogOptions(), AlertPolicy()).gpus
    return [alert for alert in gpu.alerts if alert.severity != "info"]


def threshold_crossings(path: Path) -> int:
    with path.open() as log:
        above = [sample.used_bytes / sample.total_bytes > 0.9 for sample in read_log(log, LogOptions(), ParseNotes())]
    return sum(now and not before for before, now in pairwise([False, *above]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--traces", type=Path, required=True, help="holds manifest.csv and the series that it lists")
    folder = parser.parse_args().traces
    healthy = ours = usual = 0
    warned = set()
    for entry in csv.DictReader((folder / "manifest.csv").read_text().splitlines()):
        path = folder / entry["file"]
        sent, crossings = messages(path), threshold_crossings(path)
        if path.stem in ENDED_IN_OOM:
            group = "OOM"
            warned |= {path.stem for alert in sent if alert.kind == "near_oom"}
        elif entry["label"].startswith("leak"):
            continue
        else:
            group, healthy, ours, usual = "healthy", healthy + 1, ours + len(sent), usual + crossings
        if sent or crossings or group == "OOM":
            listed = ", ".join(f"{alert.kind} {alert.severity} at {alert.at_seconds:.0f} s" for alert in sent)
            print(f"{group:8}{path.stem:20} {entry['seconds']:>6} s long, {crossings} over 90%; {listed or 'nothing'}")
    print(f"{healthy} healthy series: gpuroom sends {ours} messages, used/total > 0.9 sends {usual}")
    print(f"{len(warned)} of {len(ENDED_IN_OOM)} real OOMs had a near_oom of at least warning by their last sample")
    return 0 if warned == ENDED_IN_OOM else 1


if __name__ == "__main__":
    sys.exit(main())
