"""Follow each GPU's times: their order, a change of the clock, holes, and readings that share a moment."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gpuroom_agent.sources.logs.holes import MIN_HOLE_S, HoleFinder
from gpuroom_agent.sources.logs.sample import ParseNotes, Sample, cannot_read
from gpuroom_core.text import printable, some_of
from gpuroom_core.units import HOUR_S
from gpuroom_core.wire.report import MAX_GPUS

# Two readings share a moment if the pause between them is short, and many times shorter than the pause before.
_SAME_MOMENT_S, _SAME_MOMENT_FACTOR = 0.5, 50.0


class OutOfOrderError(Exception):
    """A GPU's sample is older than its previous one."""


@dataclass(slots=True)  # Its fields change with every row, which is faster than in a Struct.
class _Timeline:
    last: Sample
    holes: HoleFinder
    pause_s: float = 0.0  # between its last two samples
    shift_s: float = 0.0  # added to its times, after the clock has gone back
    samples: int = 1
    clashes: int = 0  # samples that contradict another one of the same moment
    first_clash_line: int = 0


def follow_times(samples: Iterable[Sample], notes: ParseNotes) -> Iterator[Sample]:
    """The samples that have a reading. Each GPU has its own timeline, so a log may list all of one GPU before the next.

    Raises OutOfOrderError, or GpuroomError if the log cannot be used.
    """
    gpus: dict[str, _Timeline] = {}
    unread: dict[str, None] = {}
    for sample in samples:
        gpu = gpus.get(sample.gpu)
        if sample.used_bytes is None:
            if len(unread) < MAX_GPUS:
                unread[sample.gpu] = None
            continue
        if gpu is None:
            gpus[sample.gpu] = _Timeline(sample, HoleFinder(sample.at))
            yield sample
            continue
        if gpu.shift_s:
            sample.at += gpu.shift_s
        pause_s, earlier_s, holes = sample.at - gpu.last.at, gpu.pause_s, gpu.holes
        if pause_s * _SAME_MOMENT_FACTOR <= earlier_s:
            if pause_s < 0:
                pause_s = _after_clock_change(gpu, sample, notes)
            elif pause_s < _SAME_MOMENT_S and disagree(sample, gpu.last):
                gpu.clashes, gpu.first_clash_line = gpu.clashes + 1, gpu.first_clash_line or sample.line
        gpu.last, gpu.pause_s = sample, pause_s
        gpu.samples += 1
        # Nearly every pause is short or like the one before, and needs no closer look.
        if holes.held or (pause_s > MIN_HOLE_S and (not holes.recent_s or pause_s > 1.5 * holes.recent_s[-1])):
            yield from holes.add(pause_s, sample)
        else:
            holes.recent_s.append(pause_s)
            yield sample
    for label, gpu in gpus.items():
        _refuse_clashes(label, gpu)
        yield from gpu.holes.release(at_end=True)
    if labels := [printable(label, 100) for label in unread if label not in gpus]:
        notes.note(f"The driver gave no memory reading for GPU {some_of(labels, 8)}, so the report leaves that out.")


def disagree(one: Sample, other: Sample) -> bool:
    if one.processes and other.processes and {p.key for p in one.processes}.isdisjoint(p.key for p in other.processes):
        return True
    return abs((one.used_bytes or 0) - (other.used_bytes or 0)) > one.total_bytes / 100


def _refuse_clashes(label: str, gpu: _Timeline) -> None:
    """A few clashes are normal if the times are whole seconds and the samples come faster."""
    if gpu.clashes > 1 and gpu.clashes > gpu.samples / 4:
        raise cannot_read(
            f"GPU {printable(label, 100)} has different readings at the same moment, first in line",
            f"{gpu.first_clash_line}, so its rows seem to be about several hosts, GPUs or processes.",
            "Split the log, or use --columns to name the column that tells them apart: hostname, index, or pid with",
            "used_memory. If the times are only too coarse, pass --interval.",
        )


def _after_clock_change(gpu: _Timeline, sample: Sample, notes: ParseNotes) -> float:
    """`nvidia-smi` writes local time, which goes back by an hour when summer time ends. Returns the true pause."""
    pause_s = sample.at + HOUR_S - gpu.last.at
    on_the_hour = (sample.at - gpu.shift_s) % HOUR_S <= 2 * gpu.pause_s
    if not (on_the_hour and 0 < pause_s <= 2 * gpu.pause_s):
        raise OutOfOrderError
    notes.note("The clock went back by an hour, as when summer time ends. Times run on across that.")
    gpu.shift_s += HOUR_S
    sample.at += HOUR_S
    return pause_s
