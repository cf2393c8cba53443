"""`why ID`: the post-mortem of a job in this user's list."""

import time

from gpuroom.backends.backend import JobQuery, JobRecord
from gpuroom.backends.chooser import BackendChooser
from gpuroom.jobs.ends import LAST_LINE, failure_in_log
from gpuroom.jobs.records import ListedJob
from gpuroom.jobs.store import JobStore
from gpuroom_core.postmortem.verdict import explain
from gpuroom_core.units import format_bytes, format_duration
from gpuroom_core.wire.api import Postmortem


def explain_listed_job(chooser: BackendChooser, store: JobStore, job: ListedJob) -> tuple[Postmortem, JobRecord | None]:
    if job.state == "running":
        run_time = format_duration(job.run_time_s(time.time()) or 0)
        evidence = [f"It has run for {run_time} on GPU {','.join(job.gpus.values())}."]
        evidence += [f"Its peak so far is {format_bytes(job.peak_bytes)}."] if job.peak_bytes else []
        return Postmortem("unknown", "high", f"{job.id} is still running.", evidence), None
    if job.state == "waiting":
        reason = f" Its last attempt has ended with {job.outcome}" if job.cause else f" The reason: {job.outcome}"
        summary = f"{job.id} is still waiting.{f'{reason}.' if job.outcome else ''}"
        return Postmortem("unknown", "high", summary, job.summary.splitlines()), None
    listed = JobRecord(job.ended_at or 0, None, job.exit_status, job.run_id)
    if not job.attempts:
        summary, *reasons = job.summary.splitlines() or [f"{job.id} was {job.state} before it started."]
        return Postmortem("unknown" if job.state == "failed" else "not_memory", "high", summary, reasons), listed
    # A run record is missing if the job has outlived its launcher, or if many jobs have ended since.
    record = chooser.own_records().find_job(JobQuery(job.run_id, None, None)) or listed
    has_log = record.facts is None and job.submission is not None
    failure = failure_in_log(store, job) if has_log else None
    if job.exit_status is None and failure is None:
        return Postmortem("unknown", "high", job.summary or f"{job.id} was {job.state}."), listed
    postmortem = explain(
        record.ending, record.exit_status, failure, gpus=record.gpus, facts=record.facts, log_was_read=has_log
    )
    if record is listed and job.summary:
        postmortem.evidence.append(f"Its recording is not kept. When it ended, gpuroom noted: {job.summary}")
    elif last_line := job.summary.partition(LAST_LINE)[2]:
        postmortem.summary += f" {LAST_LINE}{last_line}"
    if job.submission is not None and job.state != "finished":
        postmortem.suggestions.append(f"`gpuroom logs {job.id}` shows its output.")
    if job.stop_as:
        postmortem.evidence.insert(
            0, "You have cancelled it." if job.stop_as == "cancelled" else "Its queue was stopped."
        )
    if job.attempts > 1:
        postmortem.evidence.append(f"This was attempt {job.attempts}. The earlier ones ran out of GPU memory.")
    return postmortem, record
