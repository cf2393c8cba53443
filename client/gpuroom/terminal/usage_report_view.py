"""The report of `gpuroom usage --month`. Each group's part can be sent on by itself."""

from collections.abc import Iterator
from datetime import timedelta

import click

from gpuroom.terminal.prose import heading, page_width, wrap
from gpuroom.terminal.usage_view import name_of, print_allocations
from gpuroom_core.text import counted
from gpuroom_core.units import GIB, format_bytes
from gpuroom_core.wire.api import UsageLine
from gpuroom_core.wire.job_report import UsageGroup, UsageReport

_EXPLANATION = (
    "A GPU is held while a job has it, and idle when that job has done no work on it for a minute or more. Held hours "
    "that are neither used nor idle had no reading. A GiB-hour is 1 GiB of GPU memory for one hour."
)


def print_usage_report(report: UsageReport) -> None:
    label, month, width = "[simulated] " if report.simulated else "", f"{report.since:%B %Y}", page_width()
    is_whole = report.until.month != report.since.month
    last_day = report.until - timedelta(days=is_whole)
    click.echo(heading(f"{label}GPU usage in {month}{'' if is_whole else f', until {last_day:%d %B %H:%M} UTC'}"))
    if report.counted_since:
        click.echo(f"Jobs and OOMs are counted only from {report.counted_since:%Y-%m-%d}, when gpuroom was upgraded.")
    if not report.groups:
        click.echo("No job had a GPU.")
        return
    allocated = [group.usage for group in report.groups if group.usage.allocated_gpu_hours is not None]
    if len(allocated) > 1:
        click.echo()
        print_allocations(allocated, report.by)
    for group in report.groups:
        click.echo("\n" + heading(f"{label}{report.by.title()} {name_of(group.usage, report.by)}, {month}"))
        for sentence in _sentences(group):
            click.echo("\n".join(wrap(sentence, width, "  - ")))
    click.echo("\n".join(["", *wrap(_EXPLANATION, width)]))


def _sentences(group: UsageGroup) -> Iterator[str]:
    usage = group.usage
    if usage.allocated_gpu_hours is not None:
        split = _split(usage.used_gpu_hours, usage.idle_gpu_hours)
        busy = "" if usage.utilization_ratio is None else f" The mean utilisation was {usage.utilization_ratio:.0%}."
        yield f"GPUs: {usage.allocated_gpu_hours:,.1f} GPU-hours held{split}.{busy}"
    elif usage.gpu_hours:
        yield f"GPUs: {usage.gpu_hours:,.1f} GPU-hours held."
    if usage.held_byte_hours is not None:
        sizes = (usage.used_byte_hours, usage.idle_byte_hours)
        held, (used, idle) = usage.held_byte_hours / GIB, (None if size is None else size / GIB for size in sizes)
        yield f"Memory: {held:,.1f} GiB-hours held{_split(used, idle)}."
    causes = "; ".join(f"{count.outcome} ({count.jobs})" for count in group.ooms)
    died = counted(sum(count.jobs for count in group.ooms), "job")
    yield (
        f"Out of GPU memory: {died}. By cause: {causes}."
        if group.ooms
        else "Out of GPU memory: no job, as far as is known."
    )
    for job in group.idle_jobs:
        hours = f"{job.idle_gpu_hours:,.1f} of its {job.allocated_gpu_hours:,.1f} GPU-hours"
        yield f"Idle: {_job_name(job)} left {hours} idle."
    for job in group.oversized_jobs:
        use = f"{format_bytes(job.peak_bytes)} on cards of {format_bytes(job.gpu_total_bytes)}"
        yield f"Card too large: {_job_name(job)} used at most {use}, for {job.gpu_hours:,.1f} GPU-hours."
    if worst := next(iter(group.idle_jobs + group.oversized_jobs), None):
        yield f"`gpuroom job {worst.name}` says what such a job should ask for."


def _split(used: float | None, idle: float | None) -> str:
    if used is None or idle is None or not used + idle:
        return ""
    return f", of which {used:,.1f} were used and {idle:,.1f} idle ({idle / (used + idle):.0%})"


def _job_name(job: UsageLine) -> str:
    return f"{'pod' if '/' in (job.name or '') else 'job'} {job.name}" + (f" of {job.user}" if job.user else "")
