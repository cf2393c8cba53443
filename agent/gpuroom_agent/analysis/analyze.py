"""Analyse a whole source, or a whole log."""

from collections import defaultdict
from typing import TextIO, cast

from gpuroom_agent.analysis.gpu_analyzer import MAX_CHANGES, GpuAnalyzer
from gpuroom_agent.analysis.result import Analysis
from gpuroom_agent.analysis.sessions import MAX_SESSIONS
from gpuroom_agent.monitor import Monitor
from gpuroom_agent.sources.logs.reader import read_log
from gpuroom_agent.sources.logs.sample import LogOptions, ParseNotes, all_unknown, cannot_read
from gpuroom_agent.sources.logs.sorting import in_time_order
from gpuroom_agent.sources.logs.source import LogSource
from gpuroom_agent.sources.logs.timeline import OutOfOrderError
from gpuroom_agent.sources.source import Source
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.tracking.events import DeviceList, DeviceUnreadable, MemorySample
from gpuroom_core.tracking.tracker import Tracker


def analyze(source: Source, policy: AlertPolicy) -> Analysis:
    """Read the source to its end. A GPU that gave no reading is left out."""
    tracker, by_uuid, by_position = Tracker("analysis"), dict[str, GpuAnalyzer](), list[GpuAnalyzer]()
    monitor, has_backlog = Monitor(source, tracker), False
    while (events := source.poll(1.0)) is not None:
        if set(map(type, events)) == {MemorySample}:
            _replay(cast("list[MemorySample]", events), by_position)
            has_backlog = True
            continue
        for gpu in by_position if has_backlog else ():
            gpu.catch_up()
        has_backlog = False
        for event in events:
            if isinstance(event, DeviceUnreadable) and event.position < len(by_position):
                by_position[event.position].begin_hole()
        monitor.apply(events)
        for event in events:
            if isinstance(event, MemorySample):
                if event.used_bytes is not None:
                    by_position[event.position].observe(event.at, event.used_bytes)
            elif isinstance(event, DeviceList):
                labels = event.labels or [device.label for device in event.devices]
                for track, label in zip(monitor.tracks, labels, strict=True):
                    if track.device.uuid not in by_uuid:
                        by_uuid[track.device.uuid] = GpuAnalyzer(track, label, policy)
                    by_uuid[track.device.uuid].update_size()
                by_position = [by_uuid[track.device.uuid] for track in monitor.tracks]
    gpus = sorted((gpu for gpu in by_uuid.values() if gpu.samples), key=lambda gpu: (len(gpu.label), gpu.label))
    start = min((gpu.first_at for gpu in gpus), default=0.0)
    results = [gpu.finish(start) for gpu in gpus]
    notes = [
        f"Only the first {MAX_CHANGES:,} changes of GPU {gpu.label}'s alerts are listed."
        for gpu in gpus
        if gpu.has_more_changes
    ]
    notes += [
        f"Only the first {MAX_SESSIONS:,} of GPU {gpu.label}'s {gpu.sessions.count:,} sessions are listed."
        for gpu in gpus
        if gpu.sessions.count > MAX_SESSIONS
    ]
    return Analysis(results, 0, notes)


def _replay(samples: list[MemorySample], by_position: list[GpuAnalyzer]) -> None:
    """The samples may span a long time. The monitor would apply them all at once, and an alert would see the future."""
    columns = defaultdict[int, tuple[list[float], list[int]]](lambda: ([], []))
    for sample in samples:
        if sample.used_bytes is not None:
            times, used = columns[sample.position]
            times.append(sample.at)
            used.append(sample.used_bytes)
    for position, (times, used) in columns.items():
        by_position[position].replay(times, used)


def analyze_log(file: TextIO, options: LogOptions, policy: AlertPolicy) -> Analysis:
    """`file` is read once, or a second time from its start if its rows are out of order or begin with no readings."""
    notes = ParseNotes()
    try:
        analysis = analyze(LogSource(read_log(file, options, notes), notes), policy)
    except OutOfOrderError:
        file.seek(0)
        notes = ParseNotes(texts=["The rows were not in time order, and have been sorted."])
        analysis = analyze(LogSource(in_time_order(read_log(file, options, notes), notes), notes), policy)
    skipped = notes.skipped_texts()
    if not analysis.gpus and notes.unknown_reading is not None:
        raise all_unknown(notes.unknown_reading)
    if not analysis.gpus:
        raise cannot_read("It holds no memory readings that can be used.", *skipped)
    return Analysis(analysis.gpus, notes.skipped_lines, [*notes.texts, *analysis.notes, *skipped])
