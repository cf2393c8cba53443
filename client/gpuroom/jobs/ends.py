"""Write the end of an attempt into its job's entry."""

import contextlib
import os

from gpuroom.jobs.records import ListedJob
from gpuroom.jobs.store import JobStore
from gpuroom.launch.retrying import NextAttempt
from gpuroom_agent.processes.error_file import ErrorFile
from gpuroom_agent.processes.redaction import redact_shell_line
from gpuroom_core.postmortem.case import Case
from gpuroom_core.postmortem.causes import Cause
from gpuroom_core.postmortem.outcome import describe_briefly, state_after
from gpuroom_core.postmortem.summary import summary_sentences
from gpuroom_core.text import printable
from gpuroom_core.units import KIB
from gpuroom_core.wire.failure import Failure

LAST_LINE = "The last line of its output was:"


def note_end(job: ListedJob, status: int, ended_at: float, case: Case | None, cause: Cause | None) -> None:
    job.state, job.exit_status, job.ended_at = job.stop_as or state_after(cause, status), status, ended_at
    job.cause, job.outcome = cause, describe_briefly(cause, case.failure if case else None, status)
    job.summary = " ".join(summary_sentences(case, cause)) if case and cause else ""
    if job.stop_as:
        job.outcome = "" if job.stop_as == "cancelled" else "its queue was stopped"


def wait_again(job: ListedJob, following: NextAttempt) -> None:
    if not job.stop_as:
        job.next_attempt = following
        job.state, job.exit_status, job.ended_at, job.process = "waiting", None, None, None


def add_last_line(store: JobStore, job: ListedJob) -> None:
    """If gpuroom does not know the job's error, the job has usually said it last."""
    if job.cause not in ("error_not_seen", "never_ran"):
        return
    with contextlib.suppress(OSError), store.log_path(job.number).open("rb") as log:
        log.seek(max(job.log_start_bytes, os.fstat(log.fileno()).st_size - 8 * KIB))
        last_line, is_ours = "", False
        for line in log.read().decode(errors="replace").splitlines():
            is_ours = line.startswith("gpuroom: ") or (is_ours and line.startswith("  "))
            last_line = last_line if is_ours else line.strip() or last_line
        if last_line:
            job.summary += f" {LAST_LINE} {printable(redact_shell_line(last_line), 200)}"


def failure_in_log(store: JobStore, job: ListedJob) -> Failure | None:
    with contextlib.suppress(OSError):
        return ErrorFile(str(store.log_path(job.number)), job.log_start_bytes).read_failure()
    return None
