"""gpuroom run"""

import os
import signal
import sys
from typing import Any

import click

from gpuroom.backends.run_records import command_key
from gpuroom.commands.options import Parsed
from gpuroom.commands.placement_options import EXIT_NO_ROOM, placement_options
from gpuroom.config.loading import load_config
from gpuroom.config.thresholds import build_policy
from gpuroom.launch.job import exit_like
from gpuroom.launch.learned_size import select_with_learned_size
from gpuroom.launch.selection import GpuSelector, SelectionOptions
from gpuroom.launch.supervision import RunOptions, supervise
from gpuroom.launch.visibility import VisibleGpuQuery, cuda_order_may_differ
from gpuroom.terminal.messages import print_stderr
from gpuroom_core.errors import GpuroomError, NoRoom
from gpuroom_core.placement.claims import RUN_TTL_S


def _parse_signal(text: str) -> signal.Signals:
    try:
        return (
            signal.Signals(int(text)) if text.isdecimal() else signal.Signals[f"SIG{text.upper().removeprefix('SIG')}"]
        )
    except (KeyError, ValueError):
        raise GpuroomError("That is not a signal. Write it like SIGUSR1.") from None


@click.command("run", context_settings={"allow_interspersed_args": False})
@placement_options
@click.option("--on-near-oom", type=Parsed("signal", _parse_signal), help="Send this signal when GPU memory is low.")
@click.option("--no-probe", is_flag=True, help="Do not load gpuroom's probe into the job's Python processes.")
@click.option("--snapshot", is_flag=True, help="At an OOM, write a file for PyTorch's memory viewer. Slows the job.")
@click.argument("job_command", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(
    job_command: tuple[str, ...],
    on_near_oom: int | None,
    no_probe: bool,
    snapshot: bool,
    url: str | None,
    config_file: str | None,
    **flags: Any,
) -> None:
    """Run a command on GPUs that have room, and claim that room.

    \b
    gpuroom run --mem 20G -- python train.py
    gpuroom run --mem auto --wait -- python train.py

    `--mem auto` asks for what your earlier runs of the command needed. The exit status is the job's, or 4 if nothing
    fits.
    """
    config, options = load_config(config_file, url=url), SelectionOptions.of(**flags)
    if snapshot and no_probe:
        raise GpuroomError("The probe writes the snapshot, so --snapshot cannot be used with --no-probe.")
    policy = build_policy(config.alerts)
    run_options = RunOptions(on_near_oom, probe=snapshot or (config.run.probe and not no_probe), snapshot=snapshot)
    options.here_only, options.request.pid, options.request.ttl_seconds = True, os.getpid(), RUN_TTL_S
    # On SIGTERM, exit through an exception, so that a waiting claim is removed from the queue.
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        gpu_query = VisibleGpuQuery()
        key = command_key(job_command)  # This is slow by design, so it runs during the GPU query.
        selector = GpuSelector(config, gpu_query)
        selection = (
            select_with_learned_size(selector, options, key)
            if options.request.mem == "auto"
            else selector.select(options)
        )
    except NoRoom as refusal:
        print_stderr(*refusal.reasons)
        sys.exit(EXIT_NO_ROOM)
    except KeyboardInterrupt:
        exit_like(-signal.SIGINT)
    print_stderr(f"{selection.answer.reasons[0]} CUDA_VISIBLE_DEVICES={selection.visible}")
    if cuda_order_may_differ(selection.seen) and (options.inherited or "").replace(",", "").isdecimal():
        print_stderr(
            "warning: this node's cards differ, and the inherited CUDA_VISIBLE_DEVICES was read in nvidia-smi's order."
        )
    exit_like(supervise(job_command, selection, config, policy, key, run_options))
