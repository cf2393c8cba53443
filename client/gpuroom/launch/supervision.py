"""Run a job on its selected GPUs: keep its claim, watch its memory, and record how it ended."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Sequence

from gpuroom.backends.run_records import RunRecord, RunRecords
from gpuroom.config.loading import user_data_folder
from gpuroom.config.schema import ConfigFile
from gpuroom.launch.claim_renewer import ClaimRenewer
from gpuroom.launch.job import Job, shell_status
from gpuroom.launch.job_monitor import JobMonitor
from gpuroom.launch.selection import Selection
from gpuroom.terminal.messages import print_stderr
from gpuroom.terminal.postmortem_view import print_postmortem
from gpuroom_agent.processes.accounts import my_name
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.errors import GpuroomError
from gpuroom_core.placement.sizing import as_mem_flag, size_to_ask_bytes
from gpuroom_core.postmortem.verdict import explain
from gpuroom_core.units import format_bytes
from gpuroom_core.wire import api
from gpuroom_core.wire.api import Postmortem
from gpuroom_core.wire.report import Ending

_MEMORY_VERDICTS = ("leak", "spike", "neighbour", "too_big")


def supervise(
    job_command: Sequence[str],
    selection: Selection,
    config: ConfigFile,
    policy: AlertPolicy,
    key: str,
    on_near_oom: int | None,
) -> int:
    """`key` is the command's key in the run records. Returns the exit code, or minus the signal that ended the job."""
    job, started = Job(), time.monotonic()
    try:
        job.start(job_command, os.environ | selection.environment())
    except (OSError, ValueError) as error:
        selection.release()
        print_stderr(f"Cannot run '{job_command[0]}': {getattr(error, 'strerror', error)}.")
        return 127 if isinstance(error, FileNotFoundError) else 126

    def on_danger() -> None:
        if on_near_oom:
            print_stderr(f"Sending {signal.Signals(on_near_oom).name} to the job.")
            with contextlib.suppress(OSError):
                job.send(on_near_oom)

    job_monitor = JobMonitor(selection, os.getpid(), policy, on_danger)
    renewer = ClaimRenewer(selection, job_monitor.update_from_grant) if selection.claim_id else None
    code = job.wait()
    status, duration_s, ended_at = shell_status(code), time.monotonic() - started, api.to_datetime(time.time())
    peak_bytes, ending = job_monitor.finish(failed=status != 0)
    postmortem = explain(ending, status, gpus=job_monitor.gpus)
    outcome = api.Outcome(key, status, duration_s, peak_bytes, postmortem.verdict in _MEMORY_VERDICTS)
    if renewer:
        renewer.finish(outcome)
    run_id = selection.claim_id or os.urandom(8).hex()
    run = api.Run(run_id, my_name(), key, status, duration_s, peak_bytes, outcome.out_of_memory, ended_at)
    record = RunRecord(
        run, sorted(job_monitor.pids | {job.pid}), os.environ.get("SLURM_JOB_ID"), ending, job_monitor.gpus
    )
    try:
        RunRecords(user_data_folder(config)).add(record)
    except (GpuroomError, OSError) as error:
        print_stderr(f"warning: this run is not recorded. {error}")
    _print_result(run, postmortem, ending)
    return code


def _print_result(run: api.Run, postmortem: Postmortem, ending: Ending | None) -> None:
    if run.out_of_memory or postmortem.verdict == "wrong_gpu":
        with contextlib.suppress(OSError):
            print_postmortem(postmortem, ending, sys.stderr)
    elif run.exit_status:
        print_stderr(
            f"Exit status {run.exit_status}; verdict: {postmortem.verdict}. {postmortem.summary} See `gpuroom why`."
        )
    if run.peak_bytes is None:
        print_stderr("The job's peak is unknown: none of its processes was seen on the GPU.")
    else:
        more = "more than " if run.out_of_memory else ""
        advice = f"Next time ask for {more}--mem {as_mem_flag(size_to_ask_bytes(run.peak_bytes))}."
        print_stderr(f"The job's peak was {format_bytes(run.peak_bytes)}. {advice}")
