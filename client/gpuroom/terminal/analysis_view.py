"""Print what `gpuroom analyze` found: each GPU's curve, and its sessions and alerts in the order they came."""

import math
from collections.abc import Iterator
from itertools import zip_longest
from operator import itemgetter
from typing import TextIO

import click

from gpuroom.terminal.charts import plot, plot_apart
from gpuroom.terminal.prose import heading, page_width, section, wrap
from gpuroom_agent.analysis.result import Analysis, GpuAnalysis
from gpuroom_agent.analysis.sessions import MAX_DETAILED_SESSIONS
from gpuroom_core.text import counted
from gpuroom_core.tracking.shape import SHAPE_WORDS, Shape
from gpuroom_core.units import format_bytes, format_duration

_MAX_SHOWN = 20

# A time, and what to say about it.
_Entry = tuple[float, str]


def print_analysis(analysis: Analysis, file: TextIO) -> None:
    width = page_width()
    lines = [line for gpu in analysis.gpus for line in ("", *_gpu_lines(gpu, width))]
    click.echo("\n".join(lines[1:] + section("About the log", analysis.notes, width)), file)


def _gpu_lines(gpu: GpuAnalysis, width: int) -> Iterator[str]:
    yield heading(f"GPU {gpu.gpu}" + (f": {gpu.name}" if gpu.name else ""))
    holes = f", with {counted(len(gpu.holes), 'hole')}" if gpu.holes else ""
    yield from wrap(
        f"{counted(gpu.samples, 'sample')} over {format_duration(gpu.to_seconds - gpu.from_seconds)}{holes}. "
        f"Peak {format_bytes(gpu.peak_bytes)} of {format_bytes(gpu.total_bytes)} "
        f"({gpu.peak_bytes / gpu.total_bytes:.0%})." + ("" if gpu.holes else _shape_sentence(gpu.shape)),
        width,
    )
    if gpu.shape != "idle" and (gpu.shape or gpu.holes):
        yield from _chart(gpu, width)
    changes = sorted(_alert_entries(gpu), key=itemgetter(0))
    sessions = list(_session_entries(gpu))
    for at_seconds, text in sorted(sessions[:_MAX_SHOWN] + changes[:_MAX_SHOWN], key=itemgetter(0)):
        yield from wrap(text, width, f"{_clock(at_seconds):>9}  ")
    if more := sum(len(entries[_MAX_SHOWN:]) for entries in (changes, sessions)):
        yield f"… and {more} more, which --json lists."
    if not changes:
        yield "No alerts."
    for action in dict.fromkeys(alert.action for alert in gpu.alerts if alert.severity != "info"):
        yield from wrap(action, width, f"{'To try':>9}  ")


def _chart(gpu: GpuAnalysis, width: int) -> list[str]:
    labels, end = (_clock(gpu.from_seconds), _clock(gpu.to_seconds)), gpu.to_seconds
    if not 1 < len(gpu.sessions) <= MAX_DETAILED_SESSIONS:
        gaps = tuple((end - hole.from_seconds, end - hole.to_seconds) for hole in gpu.holes)
        return plot(gpu.curve, gpu.total_bytes, labels, width=width, gaps=gaps)
    curves = []
    for session in gpu.sessions:
        # The curve's times are rounded, and the sessions are many seconds apart.
        after_s, length_s = end - session.to_seconds, session.to_seconds - session.from_seconds
        points = [(ago_s - after_s, low, high) for ago_s, low, high in gpu.curve]
        curves.append([(max(0.0, ago_s), low, high) for ago_s, low, high in points if -1 < ago_s < length_s + 1])
    return plot_apart(curves, gpu.total_bytes, labels, width=width)


def _alert_entries(gpu: GpuAnalysis) -> Iterator[_Entry]:
    for alert in gpu.alerts:
        yield alert.at_seconds, f"{alert.kind} ({alert.severity}): {alert.summary}"
    for eased in gpu.eased:
        yield eased.at_seconds, f"{eased.kind} {f'fell to {eased.severity}' if eased.severity else 'ended'}."


def _session_entries(gpu: GpuAnalysis) -> Iterator[_Entry]:
    for number, (session, hole) in enumerate(zip_longest(gpu.sessions if gpu.holes else (), gpu.holes), 1):
        size = f"{counted(session.samples, 'sample')} over {format_duration(session.to_seconds - session.from_seconds)}"
        peak = f"Peak {format_bytes(session.peak_bytes)}."
        yield session.from_seconds, f"Session {number}: {size}. {peak}{_shape_sentence(session.shape)}"
        if hole:
            length = format_duration(hole.to_seconds - hole.from_seconds)
            # This puts it after an alert that the session's last reading raised.
            at_seconds = math.nextafter(hole.from_seconds, math.inf)
            yield at_seconds, f"A hole of {length}: the log has no readings until {_clock(hole.to_seconds)}."


def _shape_sentence(shape: Shape | None) -> str:
    return f" Shape: {SHAPE_WORDS[shape]}." if shape else ""


def _clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"
