"""gpuroom rerun"""

from typing import Any

import click
from click.core import ParameterSource

from gpuroom.commands.queue import queue_options, serve
from gpuroom.config.loading import load_config
from gpuroom.job_queue.submitting import rerun
from gpuroom.jobs.store import JobStore


@click.command("rerun")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@queue_options
def command(ids: tuple[str, ...], detach: bool, url: str | None, config_file: str | None, **flags: Any) -> None:
    """Queue failed jobs again.

    \b
    gpuroom rerun --detach
    gpuroom rerun j12 j17 --mem 20G

    Without an ID, it takes the failed and interrupted jobs of your last queue. Each gets a new id, and keeps its folder
    and environment. It also keeps its flags, except those that you give here.
    """
    source = click.get_current_context().get_parameter_source
    changed = {name: value for name, value in flags.items() if source(name) == ParameterSource.COMMANDLINE}
    store = JobStore.of(load_config(config_file, url=url))
    serve(store, lambda: rerun(store, ids, changed), detach=detach)
