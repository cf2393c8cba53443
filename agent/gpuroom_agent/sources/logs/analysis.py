"""Judge a whole log, and say what was found."""

from collections.abc import Iterable
from typing import TextIO

from msgspec import Struct

from gpuroom_agent.sources.logs.reader import in_time_order, read_log
from gpuroom_agent.sources.logs.replay import OutOfOrderError, Replay
from gpuroom_agent.sources.logs.sample import LogOptions, ParseNotes, Sample, cannot_read
from gpuroom_core.alerts.finding import RANK, Kind, Severity
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.text import counted
from gpuroom_core.tracking.envelope import as_curve
from gpuroom_core.tracking.shape import Shape, shape_of
from gpuroom_core.wire.report import MAX_GPUS, Curve


class AlertRaised(Struct):
    """An alert began, or became more severe."""

    kind: Kind
    severity: Severity
    at_seconds: float
    oom_in_seconds: float | None
    summary: str
    action: str


class AlertLowered(Struct):
    """An alert became less severe, or ended (no severity)."""

    kind: Kind
    severity: Severity | None
    at_seconds: float


class GpuAnalysis(Struct):
    gpu: int | str  # its index, or else whatever the log calls it
    name: str | None
    samples: int
    from_seconds: float
    to_seconds: float
    total_bytes: int
    peak_bytes: int
    shape: Shape | None
    alerts: list[AlertRaised]
    eased: list[AlertLowered]
    curve: Curve


class Analysis(Struct):
    """Times count from the log's first sample."""

    gpus: list[GpuAnalysis]
    skipped_lines: int
    notes: list[str]


def analyze(file: TextIO, options: LogOptions, policy: AlertPolicy) -> Analysis:
    """`file` is read once, or a second time from its start if its rows turn out not to be in time order."""
    notes = ParseNotes()
    try:
        replays = _replay(read_log(file, options, notes), policy, notes)
    except OutOfOrderError:
        file.seek(0)
        notes = ParseNotes(notes=["The rows were not in time order, and have been sorted."])
        replays = _replay(in_time_order(read_log(file, options, notes)), policy, notes)
    if notes.skipped_lines:
        notes.note(f"Skipped {counted(notes.skipped_lines, 'line')}, first {notes.first_skipped}.")
    if not replays:
        raise cannot_read("It holds no memory readings.", *notes.notes[-1:] * bool(notes.skipped_lines))
    start = min(replay.first_at for replay in replays)
    replays.sort(key=lambda replay: (len(replay.label), replay.label))
    return Analysis([_sum_up(replay, start) for replay in replays], notes.skipped_lines, notes.notes)


def _replay(samples: Iterable[Sample], policy: AlertPolicy, notes: ParseNotes) -> list[Replay]:
    replays: dict[str, Replay] = {}
    for sample in samples:
        replay = replays.get(sample.gpu)
        if replay is None:
            if len(replays) == MAX_GPUS:
                raise cannot_read(f"It names more than {MAX_GPUS} GPUs, the limit. Split it, or check --columns.")
            replay = replays[sample.gpu] = Replay(sample, policy, notes)
        replay.observe(sample)
    for replay in replays.values():
        replay.finish()
    return list(replays.values())


def _sum_up(replay: Replay, start: float) -> GpuAnalysis:
    alerts, eased = [], []
    for at, change in replay.transitions:
        finding, at_seconds = change.alert.finding, round(at - start, 3)
        if change.after and (change.before is None or RANK[change.after] > RANK[change.before]):
            oom_in_s = None if finding.oom_in_s is None else round(finding.oom_in_s, 1)
            # A log names no node, which leaves a blank where the rules put one.
            summary = " ".join(finding.summary.split())
            alerts.append(AlertRaised(finding.kind, change.after, at_seconds, oom_in_s, summary, finding.action))
        else:
            eased.append(AlertLowered(finding.kind, change.after, at_seconds))
    curve = as_curve(replay.life.points, replay.last_at)
    return GpuAnalysis(
        int(replay.label) if replay.label.isdecimal() else replay.label,
        replay.name,
        replay.samples,
        round(replay.first_at - start, 3),
        round(replay.last_at - start, 3),
        replay.total_bytes,
        replay.peak_bytes,
        shape_of(curve, replay.total_bytes),
        alerts,
        eased,
        curve,
    )
