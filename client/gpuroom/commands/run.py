"""gpuroom run"""

import contextlib
import signal
from typing import Any

import click

from gpuroom.backends.run_records import command_key, current_folder
from gpuroom.commands.job_options import job_options
from gpuroom.config.loading import load_config, node_name
from gpuroom.config.thresholds import build_policy
from gpuroom.jobs.run_entry import RunEntry
from gpuroom.launch.interruption import Interrupted, interrupt_on_signals
from gpuroom.launch.job import exit_like
from gpuroom.launch.job_environment import caller_environment
from gpuroom.launch.own_errors import harmless
from gpuroom.launch.run_options import Launch, RunFlags
from gpuroom.launch.selection import GpuSelector, SelectionOptions
from gpuroom.launch.supervision import supervise
from gpuroom.launch.visibility import VisibleGpuQuery
from gpuroom.notify.reporting import needs_message, report_failure
from gpuroom.notify.sending import check_urls
from gpuroom.terminal.refusal import print_refusal
from gpuroom_core.errors import EXIT_NO_ROOM, GpuroomError, NoRoom


@click.command("run", context_settings={"allow_interspersed_args": False})
@job_options
@click.argument("job_command", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(job_command: tuple[str, ...], url: str | None, config_file: str | None, **given: Any) -> None:
    """Run a command on GPUs that have room, and claim that room.

    \b
    gpuroom run --mem 20G -- python train.py
    gpuroom run --mem 8G --limit --retry 2 -- python train.py
    gpuroom run --mem auto --wait -- python train.py

    `--mem auto` asks for what your earlier runs of the command needed. The exit status is the job's, or 4 if nothing
    fits.
    """
    config, flags, environment = load_config(config_file, url=url), RunFlags(**given), caller_environment()
    options, run_options = flags.selection_options(environment), flags.run_options(config)
    policy, urls = build_policy(config.alerts), flags.notify_urls(config)
    try:
        interrupt_on_signals()
        gpu_query = VisibleGpuQuery()
        key = command_key(job_command)  # This is slow by design, so it runs during the GPU query.
        check_urls(urls)
        launch = Launch(job_command, key, config, policy, run_options, environment, current_folder())
        with contextlib.closing(RunEntry(launch)) as entry:
            code = _run_listed(launch, gpu_query, options, entry)
        if needs_message(entry.job):
            with harmless("sending the message"):
                report_failure(entry.store, entry.job, urls, node_name(config))
    except Interrupted as interruption:
        # A shell leaves a loop on Ctrl-C only if the command has died of that signal.
        code = -signal.SIGINT if interruption.number == signal.SIGINT else interruption.status
    exit_like(code)


def _run_listed(launch: Launch, gpu_query: VisibleGpuQuery, options: SelectionOptions, entry: RunEntry) -> int:
    try:
        return supervise(launch, GpuSelector(launch.config, gpu_query), options, entry)
    except NoRoom as refusal:
        print_refusal(refusal)
        if options.wait_s and refusal.code == "no_room":
            entry.end_without_start(EXIT_NO_ROOM, "no room within its --wait", "\n".join(refusal.reasons))
        else:
            entry.remove()
        return EXIT_NO_ROOM
    except Interrupted:
        entry.end_without_start(None)
        raise
    except GpuroomError:
        entry.remove()
        raise
