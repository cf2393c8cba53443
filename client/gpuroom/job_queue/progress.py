"""Print a line when a job of a queue starts or ends."""

from collections.abc import Collection

from gpuroom.jobs.records import ACTIVE_STATES, ListedJob
from gpuroom.jobs.tables import JobTables
from gpuroom.terminal.messages import print_stderr
from gpuroom_core.text import printable
from gpuroom_core.units import format_bytes, format_duration


class Progress:
    def __init__(self, revision: int) -> None:
        """It tells of the changes after this revision of the job list."""
        self.revision = revision
        self._told: dict[int, tuple[str, int]] = {}

    def take_news(self, tables: JobTables, submissions: Collection[int]) -> list[ListedJob]:
        """The jobs whose state or attempt has changed since the last call."""
        changed, self.revision = tables.changed_since(self.revision), tables.revision()
        begun = (job for job in changed if job.submission in submissions and (job.attempts or job.state != "waiting"))
        # A job that is queued again changes once more, after its end.
        news = [job for job in begun if self._told.get(job.number) != (job.state, job.attempts) and not job.rerun_as]
        self._told |= {job.number: (job.state, job.attempts) for job in news}
        return news


def print_news(jobs: list[ListedJob]) -> None:
    unstarted = [job for job in jobs if job.state == "cancelled" and not job.attempts]
    if len(unstarted) > 1:
        print_stderr(f"{len(unstarted)} waiting jobs were cancelled.")
    for job in jobs:
        if len(unstarted) == 1 or job.attempts or job.state != "cancelled":
            print_stderr(_describe(job))


def _describe(job: ListedJob) -> str:
    if job.state in ACTIVE_STATES:
        if job.state == "waiting":
            return f"{job.id} waits for attempt {job.attempts + 1}, after {job.outcome}."
        verb = "started" if job.attempts == 1 else "started again"
        return f"{job.id} {verb} on GPU {','.join(job.gpus.values())}: {printable(job.shown_command, 160)}"
    run_time_s = job.run_time_s(job.ended_at or 0)
    verb = job.state if job.state in ("finished", "failed") else f"was {job.state}"
    after = "" if run_time_s is None else f" after {format_duration(run_time_s)}"
    peak = f", with a peak of {format_bytes(job.peak_bytes)}" if job.peak_bytes else ""
    return f"{job.id} {verb}{after}{peak}{f' ({job.outcome})' if job.outcome else ''}."
