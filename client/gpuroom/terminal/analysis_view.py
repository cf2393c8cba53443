"""Print what `gpuroom analyze` found: each GPU's curve, and its alerts in the order they came."""

from collections.abc import Iterator
from typing import TextIO

import click

from gpuroom.terminal.charts import plot
from gpuroom.terminal.prose import heading, page_width, section, wrap
from gpuroom_agent.analysis.result import AlertLowered, AlertRaised, Analysis, GpuAnalysis
from gpuroom_core.text import counted
from gpuroom_core.tracking.shape import SHAPE_WORDS
from gpuroom_core.units import format_bytes, format_duration

_MAX_CHANGES_SHOWN = 20


def print_analysis(analysis: Analysis, file: TextIO) -> None:
    width = page_width()
    lines = [line for gpu in analysis.gpus for line in ("", *_gpu_lines(gpu, width))]
    click.echo("\n".join(lines[1:] + section("About the log", analysis.notes, width)), file)


def _gpu_lines(gpu: GpuAnalysis, width: int) -> Iterator[str]:
    yield heading(f"GPU {gpu.gpu}" + (f": {gpu.name}" if gpu.name else ""))
    yield from wrap(
        f"{counted(gpu.samples, 'sample')} over {format_duration(gpu.to_seconds - gpu.from_seconds)}. "
        f"Peak {format_bytes(gpu.peak_bytes)} of {format_bytes(gpu.total_bytes)} "
        f"({gpu.peak_bytes / gpu.total_bytes:.0%})." + (f" Shape: {SHAPE_WORDS[gpu.shape]}." if gpu.shape else ""),
        width,
    )
    if gpu.shape not in ("idle", None):
        yield from plot(gpu.curve, gpu.total_bytes, (_clock(gpu.from_seconds), _clock(gpu.to_seconds)), width=width)
    changes: list[AlertRaised | AlertLowered] = [*gpu.alerts, *gpu.eased]
    for change in sorted(changes, key=lambda change: change.at_seconds)[:_MAX_CHANGES_SHOWN]:
        if isinstance(change, AlertRaised):
            text = f"{change.kind} ({change.severity}): {change.summary}"
        else:
            text = f"{change.kind} {f'fell to {change.severity}' if change.severity else 'ended'}."
        yield from wrap(text, width, f"{_clock(change.at_seconds):>9}  ")
    if len(changes) > _MAX_CHANGES_SHOWN:
        yield f"… and {len(changes) - _MAX_CHANGES_SHOWN} more, which --json lists."
    if not changes:
        yield "No alerts."
    for action in dict.fromkeys(alert.action for alert in gpu.alerts if alert.severity != "info"):
        yield from wrap(action, width, f"{'To try':>9}  ")


def _clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"
