"""Write and analyse small `nvidia-smi` logs."""

import io
from datetime import datetime, timedelta
from pathlib import Path

from gpuroom_agent.analysis.analyze import analyze_log
from gpuroom_agent.sources.logs.sample import LogOptions
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.units import MIB

HEADER = "timestamp, index, memory.used [MiB], memory.total [MiB]"
TOTAL = 24_000 * MIB
SAVED_LOGS = Path(__file__).parents[1] / "agent/sources/logs"


def read(text, **options):
    if "columns" in options:
        options["columns"] = tuple(options["columns"].split(","))
    return analyze_log(io.StringIO(text, newline=None), LogOptions(**options), AlertPolicy())


def read_saved(name, **options):
    return read((SAVED_LOGS / name).read_text(), **options)


def stamp(seconds, form="%Y/%m/%d %H:%M:%S.%f"):
    text = (datetime(2026, 3, 2, 9) + timedelta(seconds=seconds)).strftime(form)
    return text[:-3] if form.endswith("%f") else text


def rows(header, row, count=40, start_s=0):
    """`row` is the text after the time, or a function of the row's number that gives it. The rows are 10 s apart."""
    lines = [f"{stamp(start_s + 10 * n)}, {row(n) if callable(row) else row}\n" for n in range(count)]
    return "".join([f"{header}\n"] * bool(header) + lines)


def log_of(readings):
    """One GPU's log, from pairs of seconds and MiB."""
    return f"{HEADER}\n" + "".join(f"{stamp(at)}, 0, {mib} MiB, 24000 MiB\n" for at, mib in readings)


def figures(analysis):
    return [(gpu.gpu, gpu.samples, gpu.peak_bytes // MIB) for gpu in analysis.gpus]
