"""gpuroom run"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Sequence
from typing import Any

import click
from msgspec import structs

from gpuroom.backends.api_client import ApiClient
from gpuroom.backends.run_records import RunRecord, RunRecords, command_key
from gpuroom.commands.options import Parsed
from gpuroom.commands.placement_options import EXIT_NO_ROOM, placement_options
from gpuroom.config.loading import load_config, user_data_folder
from gpuroom.config.schema import ConfigFile
from gpuroom.config.thresholds import build_policy
from gpuroom.errors import GpuroomError, NoRoom
from gpuroom.launch.claim_renewer import ClaimRenewer
from gpuroom.launch.job import Job, exit_like, shell_status
from gpuroom.launch.job_monitor import JobMonitor
from gpuroom.launch.selection import GpuSelector, Selection, SelectionOptions
from gpuroom.launch.visibility import VisibleGpuQuery, order_is_doubtful
from gpuroom.terminal.messages import print_stderr
from gpuroom.terminal.postmortem_view import print_postmortem
from gpuroom_agent.processes.accounts import my_name
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.placement.claims import RUN_TTL_S
from gpuroom_core.placement.sizing import as_mem_flag, learned_peak_bytes, size_to_ask_bytes
from gpuroom_core.postmortem.verdict import explain
from gpuroom_core.units import format_bytes
from gpuroom_core.wire import api
from gpuroom_core.wire.api import Postmortem
from gpuroom_core.wire.report import Ending

_MEMORY_VERDICTS = ("leak", "spike", "neighbour", "too_big")


def _parse_signal(text: str) -> signal.Signals:
    try:
        return (
            signal.Signals(int(text)) if text.isdecimal() else signal.Signals[f"SIG{text.upper().removeprefix('SIG')}"]
        )
    except (KeyError, ValueError):
        raise GpuroomError("That is not a signal. Write it like SIGUSR1.") from None


@click.command("run", context_settings={"allow_interspersed_args": False})
@placement_options
@click.option("--on-near-oom", type=Parsed("signal", _parse_signal), help="Send this signal when memory runs short.")
@click.argument("job_command", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(
    job_command: tuple[str, ...], on_near_oom: int | None, url: str | None, config_file: str | None, **flags: Any
) -> None:
    """Run a command on GPUs that have room, and hold the room.

    \b
    gpuroom run --mem 20G -- python train.py
    gpuroom run --mem auto --wait -- python train.py

    `--mem auto` asks for what your earlier runs of the command needed. The exit status is the job's, or 4 if nothing
    fits.
    """
    config, options = load_config(config_file, url=url), SelectionOptions.of(**flags)
    policy = build_policy(config.alerts)
    options.here_only, options.request.pid, options.request.ttl_seconds = True, os.getpid(), RUN_TTL_S
    # A launch that is ended while it waits must leave the queue.
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        gpu_query = VisibleGpuQuery()
        key = command_key(job_command)  # slow by design, so the driver is asked meanwhile
        selector = GpuSelector(config, print_stderr, gpu_query)
        selection = (
            _select_with_learned_size(selector, options, config, key)
            if options.request.mem == "auto"
            else selector.select(options)
        )
    except NoRoom as refusal:
        print_stderr(*refusal.reasons)
        sys.exit(EXIT_NO_ROOM)
    except KeyboardInterrupt:
        exit_like(-signal.SIGINT)
    print_stderr(f"{selection.answer.reasons[0]} CUDA_VISIBLE_DEVICES={selection.visible}")
    if order_is_doubtful(selection.seen) and (options.inherited or "").replace(",", "").isdecimal():
        print_stderr(
            "warning: this node's cards differ, and the inherited CUDA_VISIBLE_DEVICES was read in nvidia-smi's order."
        )
    exit_like(_supervise(job_command, selection, config, policy, key, on_near_oom))


def _select_with_learned_size(
    selector: GpuSelector, options: SelectionOptions, config: ConfigFile, key: str
) -> Selection:
    runs = {record.run.id: record.run for record in RunRecords(user_data_folder(config)).newest_first(key)}
    with contextlib.suppress(GpuroomError):
        query = {"user": my_name(), "command_key": key, "limit": 50}
        runs |= {run.id: run for run in ApiClient(config, timeout_s=3).call("GET", "runs", api.Runs, query=query).runs}
    peak_bytes = learned_peak_bytes(sorted(runs.values(), key=lambda run: run.ended_at, reverse=True))
    if peak_bytes is None:
        print_stderr("--mem auto: no earlier run of this command shows what it needs, so it takes a whole GPU.")
    else:
        options.request.mem = as_mem_flag(size_to_ask_bytes(peak_bytes))
        print_stderr(
            f"--mem auto: earlier runs peaked at {format_bytes(peak_bytes)}, so it asks for {options.request.mem}."
        )
        try:
            return selector.select(options)
        except NoRoom as refusal:
            if refusal.code != "never_fits":
                raise
        print_stderr("--mem auto: no shared card here can offer that, so it takes a whole GPU.")
    options.request = structs.replace(options.request, mem=None, policy="exclusive")
    return selector.select(options)


def _supervise(
    job_command: Sequence[str],
    selection: Selection,
    config: ConfigFile,
    policy: AlertPolicy,
    key: str,
    on_near_oom: int | None,
) -> int:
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

    job_monitor = JobMonitor(selection, os.getpid(), policy, print_stderr, on_danger)
    renewer = ClaimRenewer(selection, print_stderr, job_monitor.hear_from_server) if selection.claim_id else None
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
    _tell_end(run, postmortem, ending)
    return code


def _tell_end(run: api.Run, postmortem: Postmortem, ending: Ending | None) -> None:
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
