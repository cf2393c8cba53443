"""Print the report of `gpuroom analyze --prometheus`: the worst jobs of each kind, and the hours of each owner."""

from collections.abc import Callable, Iterator
from datetime import datetime

import click

from gpuroom.terminal.prose import heading, page_width, section, wrap
from gpuroom_agent.analysis.fleet.result import Findings, FleetFinding, FleetReport
from gpuroom_agent.analysis.fleet.tally import badness
from gpuroom_core.text import counted, printable
from gpuroom_core.units import format_bytes, format_duration, format_growth
from gpuroom_core.wire.report import NO_JOB_BYTES, ScheduledJob

_MAX_JOBS, _MAX_OWNERS, _OWNER_CHARS = 5, 10, 30


def print_fleet_report(report: FleetReport) -> None:
    width = page_width()
    lines = wrap(_summary(report), width)
    for title, findings, describe, advice in (
        ("Leaks", report.leaks, _leak, "Look for something that the job keeps from every step."),
        ("Near misses", report.near_misses, _near_miss, "A smaller batch or a larger card makes room."),
        ("Idle holders", report.idle_holders, _idle_holder, "Ask the owners to end what they no longer need."),
        ("Oversized cards", report.oversized, _oversized, "A smaller card may be slower, so try one job first."),
    ):
        lines += ["", heading(f"{title}: {f'{findings.count:,}' if findings.count else 'none found'}")]
        lines += _finding_lines(findings, describe, width)
        lines += wrap(advice, width, "  ") if findings.count else []
    click.echo("\n".join([*lines, *_owner_lines(report), *section("About this report", report.notes, width)]))


def _summary(report: FleetReport) -> str:
    held = sum(owner.held for owner in report.owners)
    idle, oversized = sum(owner.idle for owner in report.owners), sum(owner.oversized for owner in report.owners)
    label = "[simulated] " if report.simulated else ""
    return (
        f"{label}{counted(report.gpus, 'GPU')} on {counted(report.nodes, 'node')}, "
        f"from {report.since.astimezone():%Y-%m-%d %H:%M} to {report.until.astimezone():%Y-%m-%d %H:%M %Z}. "
        f"Jobs held {_hours(held)} of {_hours(report.seen_gpu_hours)} GPU-hours. "
        f"Idle holders had {_hours(idle)} of those, and jobs on oversized cards {_hours(oversized)}."
    )


def _finding_lines(findings: Findings, describe: Callable[[FleetFinding], str], width: int) -> Iterator[str]:
    """A job gets one entry, however many GPUs it had."""
    by_job: dict[object, list[FleetFinding]] = {}
    for finding in findings.worst:
        by_job.setdefault(_job_title(finding) or (finding.node, finding.gpu), []).append(finding)
    groups = sorted(by_job.values(), key=lambda own: -(sum if own[0].gpu_hours else max)(map(badness, own)))[:_MAX_JOBS]
    for worst, *others in groups:
        shared = f" (shared with {counted(worst.other_jobs, 'other job')})" if worst.other_jobs else ""
        text = f"{_job_title(worst) or 'An unnamed job'} on {worst.node} GPU {worst.gpu}{shared} {describe(worst)}."
        if others:
            gpus = len({(each.node, each.gpu) for each in (worst, *others)})
            hours = sum(each.gpu_hours or 0 for each in (worst, *others))
            text += f" That is the worst of {len(others) + 1} cases on {counted(gpus, 'GPU')}"
            text += f", with {_hours(hours)} GPU-hours together." if hours else "."
        yield from wrap(text[0].upper() + text[1:], width, "  - ")
    if more := findings.count - sum(map(len, groups)):
        listed = "them" if findings.count == len(findings.worst) else f"the worst {len(findings.worst):,}"
        yield f"  There are {more:,} more. --json lists {listed}."


def _job_title(finding: FleetFinding) -> str | None:
    if not (finding.slurm_job or finding.pod):
        return None
    job = ScheduledJob(finding.slurm_job, namespace=finding.namespace, pod=finding.pod)
    return job.title + (f" of {finding.user}" if finding.user else "")


def _leak(leak: FleetFinding) -> str:
    growth = format_growth(leak.growth_bytes_per_second or 0)
    return f"grew by {growth} from {_time(leak.start)} to {_time(leak.end)}, and reached {_fullness(leak)}"


def _near_miss(miss: FleetFinding) -> str:
    often = f", and was nearly full {miss.times} times" if (miss.times or 0) > 1 else ""
    return f"reached {_fullness(miss)} on {_time(miss.peak_at or miss.end)}{often}"


def _idle_holder(idle: FleetFinding) -> str:
    held = f"held {format_bytes(idle.peak_bytes)}" if idle.peak_bytes > NO_JOB_BYTES else "used no memory"
    length = format_duration((idle.end - idle.start).total_seconds())
    return f"{held} and did no work for {length}, from {_time(idle.start)}"


def _oversized(job: FleetFinding) -> str:
    choices = [job.card_gib and f"a {job.card_gib} GiB card", job.mig_profile and f"a {job.mig_profile} MIG slice"]
    return (
        f"used at most {_fullness(job)} in {_hours(job.gpu_hours or 0)} GPU-hours of work, from {_time(job.start)}. "
        f"That fits {' or '.join(choice for choice in choices if choice)}"
    )


def _owner_lines(report: FleetReport) -> Iterator[str]:
    if not any(owner.owner for owner in report.owners):
        return
    names = [printable(owner.owner or "(not named)", _OWNER_CHARS) for owner in report.owners[:_MAX_OWNERS]]
    width = max(map(len, names))
    yield from ("", heading("GPU-hours by namespace, account or user"))
    yield f"  {'':<{width}} {'Held':>10} {'Idle':>10} {'Oversized':>10}"
    for name, owner in zip(names, report.owners, strict=False):
        yield f"  {name:<{width}} {_hours(owner.held):>10} {_hours(owner.idle):>10} {_hours(owner.oversized):>10}"
    if len(report.owners) > _MAX_OWNERS:
        yield f"  There are {len(report.owners) - _MAX_OWNERS:,} more. --json lists them."


def _fullness(finding: FleetFinding) -> str:
    peak_bytes, usable_bytes = finding.peak_bytes, finding.usable_bytes
    return f"{format_bytes(peak_bytes)} of {format_bytes(usable_bytes)} ({peak_bytes / usable_bytes:.0%})"


def _hours(hours: float) -> str:
    return f"{hours:.1f}" if 0 < hours < 10 else f"{hours:,.0f}"


def _time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"
