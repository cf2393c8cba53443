"""gpuroom run"""

import signal
from typing import Any

import click

from gpuroom.backends.run_records import command_key
from gpuroom.commands.options import Parsed
from gpuroom.commands.placement_options import EXIT_NO_ROOM, placement_options
from gpuroom.config.loading import load_config
from gpuroom.config.thresholds import build_policy
from gpuroom.launch.interruption import Interrupted, interrupt_on_signals
from gpuroom.launch.job import exit_like
from gpuroom.launch.job_environment import caller_environment
from gpuroom.launch.run_options import Launch, RunOptions
from gpuroom.launch.selection import GpuSelector, SelectionOptions
from gpuroom.launch.supervision import supervise
from gpuroom.launch.visibility import VisibleGpuQuery
from gpuroom.terminal.messages import print_stderr
from gpuroom_core.errors import GpuroomError, NoRoom


def _parse_signal(text: str) -> signal.Signals:
    try:
        return (
            signal.Signals(int(text)) if text.isdecimal() else signal.Signals[f"SIG{text.upper().removeprefix('SIG')}"]
        )
    except (KeyError, ValueError):
        raise GpuroomError("That is not a signal. Write it like SIGUSR1.") from None


@click.command("run", context_settings={"allow_interspersed_args": False})
@placement_options
@click.option("--limit/--no-limit", default=None, help="Keep the job within its --mem, with its framework's own cap.")
@click.option(
    "--retry",
    "retries",
    type=click.IntRange(0, 100),
    metavar="N",
    help="If GPU memory ends the job, start it again with more room, at most N times.",
)
@click.option("--on-near-oom", type=Parsed("signal", _parse_signal), help="Send this signal when GPU memory is low.")
@click.option("--no-probe", is_flag=True, help="Do not load gpuroom's probe into the job's Python processes.")
@click.option("--snapshot", is_flag=True, help="At an OOM, write a file for PyTorch's memory viewer. Slows the job.")
@click.argument("job_command", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(
    job_command: tuple[str, ...],
    limit: bool | None,
    retries: int | None,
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
    gpuroom run --mem 8G --limit --retry 2 -- python train.py
    gpuroom run --mem auto --wait -- python train.py

    `--mem auto` asks for what your earlier runs of the command needed. The exit status is the job's, or 4 if nothing
    fits.
    """
    config, options = load_config(config_file, url=url), SelectionOptions.of(**flags)
    if snapshot and no_probe:
        raise GpuroomError("The probe writes the snapshot, so --snapshot cannot be used with --no-probe.")
    policy = build_policy(config.alerts)
    run_options = RunOptions(
        on_near_oom,
        probe=snapshot or (config.run.probe and not no_probe),
        snapshot=snapshot,
        limit=config.run.limit if limit is None else limit,
        retries=retries,
    )
    options.tie_to_this_process(lasts_with_job=True)
    try:
        interrupt_on_signals()
        gpu_query = VisibleGpuQuery()
        key = command_key(job_command)  # This is slow by design, so it runs during the GPU query.
        launch = Launch(job_command, key, config, policy, run_options, caller_environment())
        code = supervise(launch, GpuSelector(config, gpu_query), options)
    except NoRoom as refusal:
        print_stderr(*refusal.reasons)
        code = EXIT_NO_ROOM
    except Interrupted as interruption:
        # A shell leaves a loop on Ctrl-C only if the command has died of that signal.
        code = -signal.SIGINT if interruption.number == signal.SIGINT else interruption.status
    exit_like(code)
