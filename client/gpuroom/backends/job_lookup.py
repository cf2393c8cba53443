"""Find what is recorded about a job, in this user's own runs and on the server."""

import time

from msgspec import structs

from gpuroom.backends.api_client import is_outage
from gpuroom.backends.backend import Backend, JobQuery, JobRecord
from gpuroom.backends.chooser import BackendChooser
from gpuroom.backends.slurm_arrays import choose_task
from gpuroom_agent.processes.accounts import my_name
from gpuroom_core.errors import GpuroomError, unknown_node
from gpuroom_core.jobs import is_part_of_slurm_job
from gpuroom_core.postmortem.log_match import figures_agree
from gpuroom_core.wire import api
from gpuroom_core.wire.failure import Failure
from gpuroom_core.wire.report import ONE_END_S, Device, Gpu, Identity, Process

# A log can belong to a job only if it was last written this close to the job's end.
_LOG_WINDOW_S = 120


def find_job(chooser: BackendChooser, query: JobQuery) -> JobRecord:
    try:
        own, on_server = chooser.ask_both(lambda backend: backend.find_job(query), query.node)
    except GpuroomError as error:
        if not is_outage(error):
            raise
        message = f"`gpuroom run` has no record of such a job here. {error} Or give --log FILE."
        raise GpuroomError(message + _hint_at_id(query)) from None
    if own and on_server and _is_same_job(own, on_server):
        own.ending = own.ending or on_server.ending
        own.other_aliases = max(own.other_aliases, on_server.other_aliases, key=len)
        return own
    # The tasks of an array run on many nodes, so this node's records need not have the one that failed.
    if own and on_server and all(is_part_of_slurm_job(each.slurm_alias, query.job or "") for each in (own, on_server)):
        if own.slurm_alias == on_server.slurm_alias:
            on_server = structs.replace(own, other_aliases=on_server.other_aliases)
        return choose_task([own, on_server])
    if own and query.job and not (on_server and on_server.running):
        return own
    records = [record for record in (own, on_server) if record]
    if not records:
        job, user = query.job, query.user or my_name()
        wanted = f"No process, Slurm job or pod '{job}'" if job else f"No ended job of {user}"
        where = f" on {query.node}" if query.node else ""
        message = f"{wanted} is on record{where}. If it died before it reached a GPU, give its output with --log."
        raise GpuroomError(message + _hint_at_id(query))
    return max(records, key=lambda record: (record.running is not None, record.ended_at))


def _hint_at_id(query: JobQuery) -> str:
    job = query.job or ""
    return f" For a job of `gpuroom jobs`, write j{job}." if job.isdecimal() and len(job) <= 4 else ""


def _is_same_job(own: JobRecord, on_server: JobRecord) -> bool:
    """A job under `watch()` or `run --no-claim` has no claim, but the probe has noted its PID."""
    probed, ending = own.facts.allocator if own.facts else None, on_server.ending
    same_process = probed is not None and ending is not None and probed.pid == ending.process.identity.pid
    return own.claim_id == on_server.claim_id or (same_process and abs(own.ended_at - on_server.ended_at) < ONE_END_S)


def find_job_of_log(
    chooser: BackendChooser, query: JobQuery, failure: Failure | None, written_at: float | None
) -> JobRecord | None:
    """The user's job that wrote this log. `written_at` is None for a pipe, whose age is not known."""
    around = time.time() if written_at is None else written_at
    own, on_server = chooser.ask_both(
        lambda backend: backend.jobs_ended_between(around - _LOG_WINDOW_S, around + _LOG_WINDOW_S, query.node),
        query.node,
        server_optional=True,
    )
    wrapped = {record.claim_id for record in own or () if record.ending}
    records = [*(own or ()), *(record for record in on_server or () if record.claim_id not in wrapped)]
    fitting = [record for record in records if _could_have_written(record, failure, written_at)]
    return min(
        fitting, key=lambda each: (not figures_agree(failure, each.ending), abs(each.ended_at - around)), default=None
    )


def _could_have_written(record: JobRecord, failure: Failure | None, written_at: float | None) -> bool:
    agree, seen = figures_agree(failure, record.ending), record.facts.failure if record.facts else None
    if agree is False or (written_at is None and not agree):
        return False
    if failure and ((record.exit_status == 0 and not agree) or (seen and seen.kind != failure.kind)):
        return False
    # With no recording to compare, only the time connects the two, and `run` writes its last line within seconds.
    if record.ending is None and abs((written_at or 0) - record.ended_at) > 5:
        return False
    # A job that reached the GPU after the log's last line did not write that log.
    started_at = record.ended_at - record.ending.process.age_s if record.ending else 0
    return written_at is None or failure is None or started_at < written_at + 2


def current_gpus(chooser: BackendChooser, node: str) -> list[Gpu]:
    """The node's current GPUs, or an empty list if unknown. They may show why a job never started on a GPU."""

    def question(backend: Backend) -> list[api.GpuView]:
        if not (views := backend.gpus(node)):
            raise unknown_node(node)
        return views

    try:
        return [_as_gpu(view) for view in chooser.ask(question, node)]
    except GpuroomError:
        return []


def _as_gpu(view: api.GpuView) -> Gpu:
    device = Device(view.uuid or "", view.index, view.name, view.total_bytes, view.reserved_bytes, None, view.mig_index)
    processes = [
        Process(
            p.id, Identity(p.pid, p.user, p.name, user_is_uncertain=p.user_is_uncertain), 0, p.used_bytes, p.peak_bytes
        )
        for p in view.processes
    ]
    return Gpu(device, used_bytes=view.used_bytes, peak_bytes=view.peak_bytes, processes=processes)
