"""Print the job list as a table."""

from collections import Counter

from rich.table import Column, Table
from rich.text import Text

from gpuroom.jobs.listing import JobListing, JobView
from gpuroom.jobs.records import ACTIVE_STATES
from gpuroom.notify.texts import describe_counts
from gpuroom.terminal.console import console
from gpuroom_core.text import printable
from gpuroom_core.units import format_bytes, format_duration

_MAX_ENDED, _MAX_WAITING = 60, 40
_STYLES = {"running": "cyan", "finished": "green", "failed": "red", "interrupted": "yellow"}


def print_jobs(listing: JobListing, *, shows_all: bool) -> None:
    jobs = listing.jobs if shows_all else _recent(listing.jobs)
    short = [Column(name, no_wrap=True) for name in ("ID", "State", "GPU")]
    figures = [Column(name, no_wrap=True, justify="right") for name in ("Time", "Peak")]
    table = Table(*short, *figures, Column("Command", overflow="fold"), "Outcome", box=None, pad_edge=False)
    for job in jobs:
        table.add_row(
            job.id,
            Text(job.state, _STYLES.get(job.state, "")),
            Text(printable(",".join(job.gpus)) or "-"),
            "-" if job.duration_seconds is None else format_duration(job.duration_seconds),
            "-" if job.peak_bytes is None else format_bytes(job.peak_bytes),
            Text(printable(job.short_command, None if shows_all else 100)),
            Text(printable(_outcome(job))),
        )
    screen, hidden = console(), len(listing.jobs) - len(jobs)
    screen.print(table)
    more = f" `gpuroom jobs --all` also shows the other {hidden}." if hidden else ""
    screen.print(f"\nJobs: {describe_counts(Counter(job.state for job in listing.jobs))}.{more}")
    for note in listing.notes:
        screen.print(Text(printable(note), "yellow"))


def _recent(jobs: list[JobView]) -> list[JobView]:
    ended = sorted((job for job in jobs if job.state not in ACTIVE_STATES), key=lambda job: str(job.ended_at))
    waiting = [job for job in jobs if job.state == "waiting"]
    shown_ids = {job.id for job in (*ended[-_MAX_ENDED:], *waiting[:_MAX_WAITING])}
    return [job for job in jobs if job.state == "running" or job.id in shown_ids]


def _outcome(job: JobView) -> str:
    if job.state == "waiting" and job.attempts and job.outcome.startswith(("OOM", "probably")):
        return f"for attempt {job.attempts + 1}, after {job.outcome}"
    attempt = f"attempt {job.attempts}" if job.attempts > 1 else ""
    return "; ".join(filter(None, (job.outcome, attempt, job.rerun_as and f"run again as {job.rerun_as}")))
