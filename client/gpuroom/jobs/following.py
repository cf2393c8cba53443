"""`why --follow`: wait for the end of a job that is already running."""

import contextlib
import os
import time
from pathlib import Path

from msgspec import Struct

from gpuroom.backends.backend import JobQuery, JobRecord
from gpuroom.backends.chooser import BackendChooser
from gpuroom.backends.job_lookup import find_job
from gpuroom.jobs.listing import QUEUE_IS_STOPPED, current_job
from gpuroom.jobs.records import ACTIVE_STATES, ListedJob
from gpuroom.jobs.store import JobStore
from gpuroom.launch.job import shell_status
from gpuroom.launch.node_watch import NodeWatch
from gpuroom.terminal.messages import print_stderr
from gpuroom_agent.ledger.job_process import JobProcess
from gpuroom_agent.monitor import Observation
from gpuroom_agent.processes.error_file import ErrorFile
from gpuroom_agent.processes.stderr_file import find_stderr_file
from gpuroom_core.errors import GpuroomError
from gpuroom_core.jobs import is_in_process_tree
from gpuroom_core.wire.failure import Failure
from gpuroom_core.wire.report import ONE_END_S, Ending

_POLL_S, _POLL_LIST_S, _POLL_SERVER_S = 0.05, 0.5, 2.0
_LAST_SAMPLES_S = 1.5
# An agent reports an end at once, and `run` needs up to two seconds more for the outcome.
_SERVER_LATE_S = 3.0


class FollowedEnd(Struct):
    record: JobRecord
    failure: Failure | None = None
    log_was_read: bool = False


def wait_for_end(store: JobStore, name: str) -> ListedJob:
    if (job := current_job(store, name)).state in ACTIVE_STATES:
        print_stderr(f"Waiting for {job.id} to end.")
    while job.state in ACTIVE_STATES and job.outcome != QUEUE_IS_STOPPED:
        time.sleep(_POLL_LIST_S)
        job = current_job(store, name)
    return job


def follow_process(chooser: BackendChooser, process: JobProcess, node: str) -> FollowedEnd:
    """For a process on this machine. It needs no server, but an agent may have a longer recording."""
    log = _error_file(process.pid)
    blind = "" if log else " Its stderr is not a file that you can read, so its error message will not be seen."
    print_stderr(f"Waiting for PID {process.pid} to end.{blind}")
    recorder = _Recorder(process.pid)
    with contextlib.closing(NodeWatch(node)) as watch:
        watch.add_listener(recorder.observe)
        while process.is_running():
            time.sleep(_POLL_S)
        status, ended_at = _exit_status(process), time.time()
        watch.wait_until(lambda: not recorder.listed_ids, _LAST_SAMPLES_S)
        endings = [*recorder.endings, *watch.endings_if_ended(recorder.listed_ids)]
    last = [each for each in endings if each.ended_at > max(other.ended_at for other in endings) - ONE_END_S]
    ending = max(last, key=lambda each: each.process.peak_bytes or 0, default=None)
    pid = ending.process.identity.pid if ending else process.pid
    record = _recorded_end(chooser, pid, ended_at) or JobRecord(ended_at, ending, None, None)
    record.exit_status = status if record.exit_status is None else record.exit_status
    with contextlib.suppress(OSError):
        return FollowedEnd(record, log.read_failure() if log else None, log is not None)
    return FollowedEnd(record)


def follow_on_server(chooser: BackendChooser, query: JobQuery) -> FollowedEnd:
    """For a process, a Slurm job or a pod that only the server knows. It outlasts the server's outages."""
    record = find_job(chooser, query)
    if not record.running:
        return FollowedEnd(record)
    print_stderr(f"Waiting for {query.job} to end.")
    while record.running:
        time.sleep(_POLL_SERVER_S)
        with contextlib.suppress(GpuroomError):
            record = chooser.server.find_job(query) or record
    time.sleep(_SERVER_LATE_S)
    with contextlib.suppress(GpuroomError):
        record = chooser.server.find_job(query) or record
    return FollowedEnd(record)


class _Recorder:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self.listed_ids: set[str] = set()
        self.endings: list[Ending] = []

    def observe(self, observation: Observation) -> None:
        whole = (gpu for gpu in observation.reading.gpus if not gpu.device.partitioned)
        listed = (process for gpu in whole for process in gpu.processes or ())
        self.listed_ids = {process.id for process in listed if is_in_process_tree(process.identity, self._pid)}
        own = [each for each in observation.endings if is_in_process_tree(each.process.identity, self._pid)]
        self.endings = [*self.endings, *own][-32:]


def _error_file(pid: int) -> ErrorFile | None:
    """From the file's present end, because an earlier error has not ended the process."""
    with contextlib.suppress(OSError):
        if (found := find_stderr_file(pid)) and os.access(found[0], os.R_OK):
            return ErrorFile(found[0], os.stat(found[0]).st_size)
    return None


def _exit_status(process: JobProcess) -> int | None:
    """The kernel shows it only to the owner, and only until the parent has collected it, which is usually at once."""
    with contextlib.suppress(OSError, ValueError, IndexError):
        folder = Path(f"/proc/{process.pid}")
        fields = (folder / "stat").read_bytes().rpartition(b")")[2].split()
        # To a reader without that right, the kernel shows 0, whatever the status is.
        if int(fields[19]) == process.started_ticks and (int(fields[49]) or os.access(folder / "io", os.R_OK)):
            return shell_status(os.waitstatus_to_exitcode(int(fields[49])))
    return None


def _recorded_end(chooser: BackendChooser, pid: int, ended_at: float) -> JobRecord | None:
    """What `run` or an agent has recorded about this same end."""
    record, query, deadline = None, JobQuery(str(pid), None, None), time.monotonic() + _SERVER_LATE_S
    while time.monotonic() < deadline:
        found = chooser.ask_both(lambda each: each.find_job(query), None, server_optional=True)
        ends = [each for each in found if each and not each.running and abs(each.ended_at - ended_at) < ONE_END_S]
        record = ends[0] if ends else None
        is_wrapped = record is not None and record.claim_id is not None and record.exit_status is None
        if not (is_wrapped or any(each and each.running for each in found)):
            break
        time.sleep(0.3)
    return record
