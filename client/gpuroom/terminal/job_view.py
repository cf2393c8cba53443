"""The report of `gpuroom job`. It is plain text in 80 columns or more, so that it also reads well in a mail."""

import re
from collections.abc import Iterator, Sequence

import click

from gpuroom.terminal.charts import sparkline
from gpuroom.terminal.prose import columns, heading, page_width, section, wrap
from gpuroom_core.text import counted, printable
from gpuroom_core.units import format_bytes, format_duration
from gpuroom_core.wire.api import ProcessView
from gpuroom_core.wire.job_report import JobGpuView, JobReport, JobSummary

_MAX_ROWS = 32
_CURVE_CHARS_OF_GPU = 20
_STATES = {"time_limit": "stopped", "unknown": "state unknown"}


def print_job_report(report: JobReport) -> None:
    width = page_width()
    lines = [*map(heading, wrap(_title(report), width)), *wrap(_state(report), width)]
    lines += wrap(report.why or "", width)
    if report.gpu_count:
        lines += ["", *wrap(_totals(report), width)]
    if report.utilization:
        lines.append(
            f"Utilisation: start |{sparkline(report.utilization, 1)}| {'now' if report.state == 'running' else 'end'}"
        )
    if report.gpus:
        headings = ("GPU", "Peak", "Of", "Busy", "Idle for", "Utilisation")
        lines += _table(headings, [_gpu_row(gpu) for gpu in report.gpus])
    if report.processes:
        headings = ("Process", "Rank", "GPU", "Peak", "Ran for", "Command")
        lines += [line[:width] for line in _table(headings, [_process_row(report, p) for p in report.processes])]
    if report.tasks:
        headings = ("Task", "Ran for", "GPUs used", "Peak", "Busy", "State")
        lines += _table(headings, [_task_row(task) for task in report.tasks])
    lines += section("Next time", report.advice, width) + section("Notes", report.notes, width)
    click.echo("\n".join(lines))


def _title(report: JobReport) -> str:
    details = [f"{kind} {name}" for kind, name in (("user", report.user), ("account", report.account)) if name]
    title = f"{report.title[:1].upper()}{report.title[1:]}{f' ({printable(report.name, 80)})' if report.name else ''}"
    return ("[simulated] " if report.simulated else "") + ", ".join([title, *details])


def _state(report: JobReport) -> str:
    words = _state_words(report)
    sentence = f"{words[:1].upper()}{words[1:]}."
    if report.started_at is None or report.duration_seconds is None:
        return sentence
    start, duration = f"{report.started_at.astimezone():%Y-%m-%d %H:%M %Z}", format_duration(report.duration_seconds)
    ran = {"running": "has run", "unknown": "was seen running"}.get(report.state, "ran")
    return f"{sentence} It started at {start}, and {ran} for {duration}."


def _state_words(job: JobSummary) -> str:
    state = _STATES.get(job.state, job.state)
    return f"{state}: {job.outcome}" if job.outcome else state


def _totals(report: JobReport) -> str:
    nodes = len({gpu.node for gpu in report.gpus})
    gpus = counted(report.gpu_count, "GPU") + (f" on {nodes} nodes" if nodes > 1 else "")
    has = (
        f"Its tasks had {gpus} in all" if report.tasks else f"It {'has' if report.state == 'running' else 'had'} {gpus}"
    )
    sentences = [f"{has}, and did no work on {report.unused_gpu_count}." if report.unused_gpu_count else f"{has}."]
    if report.peak_bytes is not None:
        sentences.append(f"The highest peak on one GPU was {format_bytes(report.peak_bytes)}.")
    if report.utilization_ratio is not None:
        sentences.append(f"The mean utilisation was {report.utilization_ratio:.0%}.")
    return " ".join(sentences)


def _table(headings: Sequence[str], rows: list[Sequence[str]]) -> Iterator[str]:
    yield ""
    yield from columns([headings, *rows[:_MAX_ROWS]])
    if len(rows) > _MAX_ROWS:
        yield f"And {len(rows) - _MAX_ROWS} more, which --json lists."


def _gpu_row(gpu: JobGpuView) -> Sequence[str]:
    size = max(1, len(gpu.utilization) // _CURVE_CHARS_OF_GPU)
    steps = (gpu.utilization[at : at + size] for at in range(0, len(gpu.utilization), size))
    curve = sparkline([max((ratio for ratio in step if ratio is not None), default=None) for step in steps], 1)
    use = "never opened" if gpu.opened is False else "opened, but no work" if gpu.worked is False else curve
    idle = "-" if gpu.idle_seconds is None else format_duration(gpu.idle_seconds)
    sizes = _size(gpu.peak_bytes), _size(gpu.total_bytes)
    return f"{gpu.node} {gpu.label}", *sizes, _percent(gpu.utilization_ratio), idle, use


def _process_row(report: JobReport, process: ProcessView) -> Sequence[str]:
    end = process.ended_at or report.seen_at or process.started_at
    rank = "-" if process.local_rank is None else str(process.local_rank)
    ran = format_duration(max(0.0, (end - process.started_at).total_seconds()))
    place = f"{process.node} {process.gpu_label}"
    command = re.sub(r"^/\S*/", "", process.command or process.name or "-")  # The program's folder would fill the line.
    return str(process.pid), rank, place, _size(process.peak_bytes), ran, command


def _task_row(task: JobSummary) -> Sequence[str]:
    ran = "-" if task.duration_seconds is None else format_duration(task.duration_seconds)
    used = f"{task.gpu_count - task.unused_gpu_count} of {task.gpu_count}"
    return task.id, ran, used, _size(task.peak_bytes), _percent(task.utilization_ratio), _state_words(task)


def _size(size_bytes: int | None) -> str:
    return "-" if size_bytes is None else format_bytes(size_bytes)


def _percent(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.0%}"
