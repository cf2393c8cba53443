"""Print a post-mortem: the verdict, the evidence, the job's curves, its neighbours and what to try."""

from collections.abc import Iterator
from typing import TextIO

import click

from gpuroom.terminal.charts import plot
from gpuroom.terminal.prose import heading, page_width, section, wrap
from gpuroom_core.process_names import name_process
from gpuroom_core.text import printable
from gpuroom_core.units import MIB, format_bytes, format_duration, format_growth
from gpuroom_core.wire.api import Postmortem
from gpuroom_core.wire.report import NO_JOB_BYTES, PEAK_WINDOW_S, Ending, Neighbour, Recording
from gpuroom_core.wire.run_facts import AllocatorRecording


def print_postmortem(postmortem: Postmortem, ending: Ending | None, file: TextIO) -> None:
    width = page_width()
    lines = [heading(printable(f"Verdict: {postmortem.verdict} ({postmortem.confidence} confidence)"))]
    lines += wrap(postmortem.summary, width)
    if ending:
        lines += ["", *wrap(f"Job: {name_process(ending.process.identity)} on GPU {ending.device.label}", width)]
        lines += wrap(printable(ending.process.identity.command or "", 2 * width - 20), width, "     ")
    lines += section("Evidence", postmortem.evidence, width)
    if postmortem.allocator:
        lines += _allocator_plot(postmortem.allocator, ending, width)
    if ending and ending.recording:
        lines += _plots(ending, ending.recording, width)
        lines += section("Also on this GPU", _neighbour_lines(ending.recording), width)
    lines += section("What to try", postmortem.suggestions, width)
    click.echo("\n".join(lines), file)


def _allocator_plot(recording: AllocatorRecording, ending: Ending | None, width: int) -> Iterator[str]:
    is_long = bool(recording.life.allocated) and recording.life.allocated[0][0] > PEAK_WINDOW_S
    curves = recording.life if is_long else recording.last_minute
    if not curves.allocated or curves.allocated[0][0] < 1:
        return
    top_bytes = (ending and ending.device.usable_bytes) or max(high for _, _, high in curves.reserved)
    yield from ("", heading("Inside PyTorch") + " (█ allocated to tensors, · reserved)")
    labels = (f"{format_duration(curves.allocated[0][0])} before", "end")
    yield from plot(curves.allocated, top_bytes, labels, width=width, behind=curves.reserved)


def _plots(ending: Ending, recording: Recording, width: int) -> Iterator[str]:
    top_bytes = ending.device.usable_bytes or ending.process.peak_bytes
    if not top_bytes:
        return
    if recording.life and recording.life[0][0] > PEAK_WINDOW_S:
        yield from ("", heading("Its life") + " (█ held, ▒ swings)")
        labels = (f"{format_duration(recording.life[0][0])} before", "end")
        yield from plot(recording.life, top_bytes, labels, width=width, gaps=recording.gaps)
    if recording.last_minute or recording.gpu_last_minute:
        yield from ("", heading("Its last minute") + " (█ the job, · the whole GPU)")
        labels, whole = (f"{PEAK_WINDOW_S} s before", "end"), recording.gpu_last_minute
        yield from plot(
            recording.last_minute,
            top_bytes,
            labels,
            width=width,
            span_s=PEAK_WINDOW_S,
            behind=whole,
            gaps=recording.gaps,
        )


def _neighbour_lines(recording: Recording) -> list[str]:
    found = [_describe(other) for other in recording.neighbours]
    if (recording.unlisted_bytes or 0) > NO_JOB_BYTES:
        found.append(f"{format_bytes(recording.unlisted_bytes)} belonged to no listed process.")
    return found or ["No other process was listed."]


def _describe(other: Neighbour) -> str:
    parts = [f"{name_process(other.identity)} held {format_bytes(other.peak_bytes)}"]
    if other.age_s <= PEAK_WINDOW_S and not other.before_bytes:
        parts.append(f"having arrived {format_duration(other.age_s)} before the end")
    elif other.before_bytes is not None and (other.peak_bytes or 0) - other.before_bytes > 100 * MIB:
        parts.append(f"up from {format_bytes(other.before_bytes)} earlier")
    if other.growth:
        parts.append(f"rising by {format_growth(other.growth.bytes_per_s)}")
    if other.left_ago_s:
        parts.append(f"and left {format_duration(other.left_ago_s)} before the end")
    return ", ".join(parts) + "."
