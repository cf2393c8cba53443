"""Find what is on record about a job: in this user's own runs, and on the server."""

import math
import os
from collections.abc import Iterator

from msgspec import Struct

from gpuroom.backends.api_client import ApiClient, is_outage
from gpuroom.backends.local_node import read_once
from gpuroom.backends.run_records import RunRecord, RunRecords
from gpuroom.config.loading import node_name, user_data_folder
from gpuroom.config.schema import ConfigFile
from gpuroom.terminal.messages import print_stderr
from gpuroom_agent.processes.accounts import my_name
from gpuroom_core.errors import GpuroomError
from gpuroom_core.wire import api
from gpuroom_core.wire.api import Postmortem
from gpuroom_core.wire.report import ONE_END_S, Device, Ending, Gpu, Identity, Process


class JobRecord(Struct):
    ended_at: float
    ending: Ending | None
    exit_status: int | None
    claim_id: str | None
    gpus: list[Gpu] = []
    simulated: bool = False
    running: Postmortem | None = None  # the server's word on a process that has not ended


def find_case(config: ConfigFile, job: str | None, user: str | None, node: str | None) -> JobRecord:
    own = None
    if user in (None, my_name()) and node in (None, node_name(config)):
        records = RunRecords(user_data_folder(config)).newest_first()
        own = next((_own_case(record) for record in records if job is None or _is_named(record, job)), None)
    try:
        known = _from_server(ApiClient(config, timeout_s=5), job, user or (None if job else my_name()), node)
    except GpuroomError as error:
        if not is_outage(error):
            raise
        if own is None:
            raise GpuroomError(f"`gpuroom run` has no record of such a job here. {error} Or give --log FILE.") from None
        if config.url:
            print_stderr(f"warning: {error} Going by this machine's own record.")
        return own
    if own and known and known.claim_id == own.claim_id:
        own.ending = own.ending or known.ending
        return own
    if own and job and not (known and known.running):
        return own
    cases = [case for case in (own, known) if case]
    if not cases:
        wanted = f"No process, Slurm job or pod '{job}'" if job else f"No ended job of {user or my_name()}"
        raise GpuroomError(f"{wanted} is on record. If it died before it reached a GPU, give its output with --log.")
    return max(cases, key=lambda case: (case.running is not None, case.ended_at))


def _own_case(record: RunRecord) -> JobRecord:
    return JobRecord(record.run.ended_at.timestamp(), record.ending, record.run.exit_status, record.run.id, record.gpus)


def _is_named(record: RunRecord, job: str) -> bool:
    pod = record.ending.process.identity.pod if record.ending else None
    return job in (record.slurm_job, pod, *map(str, record.pids))


def _from_server(client: ApiClient, job: str | None, user: str | None, node: str | None) -> JobRecord | None:
    found = [
        process
        for query in _queries(job)
        for process in client.call(
            "GET", "processes", api.Processes, query=query | {"user": user, "node": node}
        ).processes
    ]
    if not found:
        return None

    # The same PID turns up on many nodes, and again over time. Mine are the likeliest, then this node's.
    def nearness(process: api.ProcessView) -> tuple[bool, bool]:
        return process.user == my_name(), str(process.pid) == job and process.node == os.uname().nodename

    nearest = max(map(nearness, found))
    found = [process for process in found if nearness(process) == nearest]
    if len(nodes := sorted({process.node for process in found if str(process.pid) == job})) > 1:
        raise GpuroomError(f"PID {job} is on record for several nodes: {', '.join(nodes[:8])}. Name one with --node.")
    # A living process with that PID is the one meant. Of a Slurm job or pod, the part that has died matters more.
    ends = [p.ended_at.timestamp() if p.ended_at else math.inf if str(p.pid) == job else 0.0 for p in found]
    last = [process for process, end in zip(found, ends, strict=True) if end >= max(ends) - ONE_END_S]
    # Without a name, processes that ended together may be separate jobs, unless they share a claim or a PID.
    if job is None:
        last = [p for p in last if p.pid == last[0].pid or (p.claim_id and p.claim_id == last[0].claim_id)]
    process = max(last, key=lambda process: process.peak_bytes or 0)
    why = client.call("GET", f"processes/{process.id}/why", api.Why)
    running = None if why.ending else Postmortem(why.verdict, why.confidence, why.summary, why.evidence)
    return JobRecord(max(ends), why.ending, why.exit_status, process.claim_id, [], process.simulated, running)


def _queries(job: str | None) -> Iterator[dict[str, object]]:
    if job is None:
        yield {"state": "ended", "limit": 64}
        return
    if job.isascii() and job.isdecimal() and int(job) < 2**31:
        yield {"pid": job}
    yield {"slurm_job": job}
    yield {"pod": job.rpartition("/")[2] or job}


def visible_gpus(config: ConfigFile, node: str | None) -> list[Gpu]:
    """The node's GPUs as they are now, which may show why a job never got onto one. Empty if that is not known."""
    try:
        views = list(ApiClient(config, timeout_s=3).pages("gpus", api.Gpus, {"node": node or node_name(config)}))
    except GpuroomError:
        views = []
    if views or node:
        return [_as_gpu(view) for view in views]
    return read_once(node_name(config)).gpus


def _as_gpu(view: api.GpuView) -> Gpu:
    device = Device(view.uuid or "", view.index, view.name, view.total_bytes, view.reserved_bytes, None, view.mig_index)
    processes = [Process(p.id, Identity(p.pid, p.user, p.name), 0, p.used_bytes, p.peak_bytes) for p in view.processes]
    return Gpu(device, used_bytes=view.used_bytes, peak_bytes=view.peak_bytes, processes=processes)
