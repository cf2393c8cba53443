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

from gpuroom.config.loading import load_config, user_data_folder
from gpuroom.config.schema import ConfigFile
from gpuroom.config.thresholds import build_policy
from gpuroom.connection import Connection
from gpuroom.errors import GpuroomError, NoRoom
from gpuroom.launch.booking import Booker, Booking, Order
from gpuroom.launch.flags import EXIT_NO_ROOM, placement_options
from gpuroom.launch.follower import Follower
from gpuroom.launch.job import Job, exit_like, shell_status
from gpuroom.launch.keeper import Keeper
from gpuroom.launch.records import Records, RunRecord, command_key
from gpuroom.launch.visibility import Census, order_is_doubtful
from gpuroom.messages import say
from gpuroom.options import Parsed
from gpuroom.postmortem_view import print_postmortem
from gpuroom_agent.accounts import my_name
from gpuroom_core import api
from gpuroom_core.api import Postmortem
from gpuroom_core.placement.claims import RUN_TTL_S
from gpuroom_core.placement.sizing import as_mem_flag, learned_peak_bytes, size_to_ask_bytes
from gpuroom_core.postmortem import explain
from gpuroom_core.report import Ending
from gpuroom_core.rules.thresholds import Policy
from gpuroom_core.units import format_bytes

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
    config, order = load_config(config_file, url=url), Order.of(**flags)
    policy = build_policy(config.alerts)
    order.here_only, order.request.pid, order.request.ttl_seconds = True, os.getpid(), RUN_TTL_S
    # A launch that is ended while it waits must leave the queue.
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        census = Census()
        key = command_key(job_command)  # slow by design, so the driver is asked meanwhile
        booker = Booker(config, say, census)
        booking = _book_learned(booker, order, config, key) if order.request.mem == "auto" else booker.book(order)
    except NoRoom as refusal:
        say(*refusal.reasons)
        sys.exit(EXIT_NO_ROOM)
    except KeyboardInterrupt:
        exit_like(-signal.SIGINT)
    say(f"{booking.answer.reasons[0]} CUDA_VISIBLE_DEVICES={booking.visible}")
    if order_is_doubtful(booking.seen) and (order.inherited or "").replace(",", "").isdecimal():
        say("warning: this node's cards differ, and the inherited CUDA_VISIBLE_DEVICES was read in nvidia-smi's order.")
    exit_like(_supervise(job_command, booking, config, policy, key, on_near_oom))


def _book_learned(booker: Booker, order: Order, config: ConfigFile, key: str) -> Booking:
    runs = {record.run.id: record.run for record in Records(user_data_folder(config)).newest_first(key)}
    with contextlib.suppress(GpuroomError):
        query = {"user": my_name(), "command_key": key, "limit": 50}
        runs |= {run.id: run for run in Connection(config, timeout_s=3).call("GET", "runs", api.Runs, query=query).runs}
    peak_bytes = learned_peak_bytes(sorted(runs.values(), key=lambda run: run.ended_at, reverse=True))
    if peak_bytes is None:
        say("--mem auto: no earlier run of this command shows what it needs, so it takes a whole GPU.")
    else:
        order.request.mem = as_mem_flag(size_to_ask_bytes(peak_bytes))
        say(f"--mem auto: earlier runs peaked at {format_bytes(peak_bytes)}, so it asks for {order.request.mem}.")
        try:
            return booker.book(order)
        except NoRoom as refusal:
            if refusal.code != "never_fits":
                raise
        say("--mem auto: no shared card here can offer that, so it takes a whole GPU.")
    order.request = structs.replace(order.request, mem=None, policy="exclusive")
    return booker.book(order)


def _supervise(
    job_command: Sequence[str], booking: Booking, config: ConfigFile, policy: Policy, key: str, on_near_oom: int | None
) -> int:
    job, started = Job(), time.monotonic()
    try:
        job.start(job_command, os.environ | booking.environment())
    except (OSError, ValueError) as error:
        booking.release()
        say(f"Cannot run '{job_command[0]}': {getattr(error, 'strerror', error)}.")
        return 127 if isinstance(error, FileNotFoundError) else 126

    def on_danger() -> None:
        if on_near_oom:
            say(f"Sending {signal.Signals(on_near_oom).name} to the job.")
            with contextlib.suppress(OSError):
                job.send(on_near_oom)

    follower = Follower(booking, os.getpid(), policy, say, on_danger)
    keeper = Keeper(booking, say, follower.hear_from_server) if booking.claim_id else None
    code = job.wait()
    status, duration_s, ended_at = shell_status(code), time.monotonic() - started, api.moment(time.time())
    peak_bytes, ending = follower.finish(failed=status != 0)
    postmortem = explain(ending, status, gpus=follower.gpus)
    outcome = api.Outcome(key, status, duration_s, peak_bytes, postmortem.verdict in _MEMORY_VERDICTS)
    if keeper:
        keeper.finish(outcome)
    run_id = booking.claim_id or os.urandom(8).hex()
    run = api.Run(run_id, my_name(), key, status, duration_s, peak_bytes, outcome.out_of_memory, ended_at)
    record = RunRecord(run, sorted(follower.pids | {job.pid}), os.environ.get("SLURM_JOB_ID"), ending, follower.gpus)
    try:
        Records(user_data_folder(config)).add(record)
    except (GpuroomError, OSError) as error:
        say(f"warning: this run is not recorded. {error}")
    _tell_end(run, postmortem, ending)
    return code


def _tell_end(run: api.Run, postmortem: Postmortem, ending: Ending | None) -> None:
    if run.out_of_memory or postmortem.verdict == "wrong_gpu":
        with contextlib.suppress(OSError):
            print_postmortem(postmortem, ending, sys.stderr)
    elif run.exit_status:
        say(f"Exit status {run.exit_status}; verdict: {postmortem.verdict}. {postmortem.summary} See `gpuroom why`.")
    if run.peak_bytes is None:
        say("The job's peak is unknown: none of its processes was seen on the GPU.")
    else:
        more = "more than " if run.out_of_memory else ""
        advice = f"Next time ask for {more}--mem {as_mem_flag(size_to_ask_bytes(run.peak_bytes))}."
        say(f"The job's peak was {format_bytes(run.peak_bytes)}. {advice}")
