"""Find the job that a user means among the processes that a server has recorded."""

import math
import os
from collections.abc import Iterator, Sequence

from gpuroom.backends.api_client import ApiClient
from gpuroom.backends.backend import JobQuery, JobRecord
from gpuroom.backends.slurm_arrays import choose_task
from gpuroom_agent.processes.accounts import my_name
from gpuroom_core.errors import GpuroomError
from gpuroom_core.jobs import is_part_of_slurm_job, job_key
from gpuroom_core.wire import api
from gpuroom_core.wire.api import Postmortem
from gpuroom_core.wire.report import ONE_END_S

_MAX_CANDIDATES = 16  # Each costs one request.
_MAX_TASKS = 64  # Each costs one request too.


def find_job_on_server(client: ApiClient, wanted: JobQuery) -> JobRecord | None:
    job, node, user = wanted.job, wanted.node, wanted.user or (None if wanted.job else my_name())
    found = [
        process
        for query in _queries(job)
        for process in client.call(
            "GET", "processes", api.Processes, query=query | {"user": user, "node": node}
        ).processes
    ]
    if not found:
        return None

    # The same PID occurs on many nodes and is reused over time. Prefer this user's processes, then this node's.
    def preference(process: api.ProcessView) -> tuple[bool, bool]:
        return process.user == my_name(), str(process.pid) == job and process.node == os.uname().nodename

    best = max(map(preference, found))
    found = [process for process in found if preference(process) == best]
    if len(nodes := sorted({process.node for process in found if str(process.pid) == job})) > 1:
        raise GpuroomError(f"PID {job} is on record for several nodes: {', '.join(nodes[:8])}. Name one with --node.")
    found.sort(key=lambda process: -_end_for_order(process, job))
    if job and is_part_of_slurm_job(found[0].slurm_alias, job):
        return _find_task(client, found, job)
    return _last_record(client, found, job)


def _end_for_order(process: api.ProcessView, job: str | None) -> float:
    """For a PID, prefer a running process. For a Slurm job or a pod, prefer a process that has ended."""
    return process.ended_at.timestamp() if process.ended_at else math.inf if str(process.pid) == job else 0.0


def _find_task(client: ApiClient, newest_first: Sequence[api.ProcessView], job: str) -> JobRecord:
    tasks: dict[str, list[api.ProcessView]] = {}
    for process in newest_first:
        if process.slurm_alias and is_part_of_slurm_job(process.slurm_alias, job):
            tasks.setdefault(process.slurm_alias, []).append(process)
    records = [_last_record(client, processes, job) for processes in list(tasks.values())[:_MAX_TASKS]]
    records[0].other_aliases = list(tasks)
    return choose_task(records)


def _last_record(client: ApiClient, found: Sequence[api.ProcessView], job: str | None) -> JobRecord:
    ends = [_end_for_order(process, job) for process in found]
    last = [process for process, end in zip(found, ends, strict=True) if end >= max(ends) - ONE_END_S]
    # If no job was named, processes that ended at the same time may belong to different jobs.
    if job is None:
        last = [p for p in last if job_key(p) == job_key(last[0])]
    record = _record_of(client, max(last, key=lambda process: process.peak_bytes or 0), max(ends))
    # Of several ranks, the recording of the one that failed first shows the cause.
    failed = record.facts.allocator if record.facts and record.facts.failure else None
    first = [p for p in last if failed and p.pid == failed.pid and failed.is_on(p.gpu_label, p.uuid)]
    return _record_of(client, first[0], max(ends)) if first and len(last) > 1 else record


def jobs_on_server(client: ApiClient, start: float, end: float, node: str | None) -> list[JobRecord]:
    query = {"state": "ended", "limit": 256, "user": my_name(), "node": node}
    ended = client.call("GET", "processes", api.Processes, query=query).processes
    inside = [(p.ended_at.timestamp(), p) for p in ended if p.ended_at and start <= p.ended_at.timestamp() <= end]
    inside.sort(key=lambda entry: abs(entry[0] - (start + end) / 2))
    return [_record_of(client, process, ended_at) for ended_at, process in inside[:_MAX_CANDIDATES]]


def _record_of(client: ApiClient, process: api.ProcessView, ended_at: float) -> JobRecord:
    why = client.call("GET", f"processes/{process.id}/why", api.Why)
    running = None if why.ending else Postmortem(why.verdict, why.confidence, why.summary, why.evidence)
    return JobRecord(
        ended_at,
        why.ending,
        why.exit_status,
        process.claim_id,
        [],
        process.simulated,
        running,
        why.facts,
        process.slurm_alias,
    )


def _queries(job: str | None) -> Iterator[dict[str, object]]:
    if job is None:
        yield {"state": "ended", "limit": 64}
        return
    if job.isascii() and job.isdecimal() and int(job) < 2**31:
        yield {"pid": job}
    yield {"slurm_job": job}
    yield {"pod": job.rpartition("/")[2] or job}
