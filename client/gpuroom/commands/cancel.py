"""gpuroom cancel"""

import sys
import time

import click

from gpuroom.commands.options import DURATION, config_option
from gpuroom.config.loading import load_config
from gpuroom.jobs.queues import describe_suspension, served_submissions
from gpuroom.jobs.records import ACTIVE_STATES
from gpuroom.jobs.stopping import GRACE_S, end_jobs, mark_stopped
from gpuroom.jobs.store import JobStore
from gpuroom.jobs.unwatched import settle_unwatched
from gpuroom.terminal.messages import print_stderr
from gpuroom_core.text import some_of


@click.command("cancel")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--waiting", is_flag=True, help="All your waiting jobs.")
@click.option("--stopped", is_flag=True, help="The waiting jobs of your stopped queues.")
@click.option("--all", "every", is_flag=True, help="All your waiting and running jobs.")
@click.option("--grace", type=DURATION, default=GRACE_S, help="The time between SIGTERM and SIGKILL. [default: 10s]")
@config_option
def command(
    ids: tuple[str, ...], waiting: bool, stopped: bool, every: bool, grace: float, config_file: str | None
) -> None:
    """Cancel your jobs. A running job gets SIGTERM, and later SIGKILL."""
    if not (ids or waiting or stopped or every):
        raise click.UsageError("Name the jobs, as in `gpuroom cancel j12 j13`, or give --waiting or --all.")
    store = JobStore.of(load_config(config_file))
    with store.transaction() as tables:
        settle_unwatched(store, tables, time.time())
        jobs, served = [tables.job_named(name) for name in ids], {None, *served_submissions(store, tables)}
        jobs += tables.in_state("running") if every else []
        jobs += [
            job for job in tables.in_state("waiting") if waiting or every or (stopped and job.submission not in served)
        ]
        ended = [job for job in jobs if job.state not in ACTIVE_STATES]
        active = sorted({job.number: job for job in jobs if job.state in ACTIVE_STATES}.items())
        suspension = describe_suspension(store)
        with_process = mark_stopped(tables, [job for _, job in active], "cancelled")
    for job in ended:
        print_stderr(f"{job.id} has already ended. Its state is '{job.state}'.")
    left_ids = [job.id for job in end_jobs(store, with_process, grace)]
    if done_ids := [job.id for _, job in active if job.id not in left_ids]:
        click.echo(f"Cancelled {some_of(done_ids, 12)}.")
    elif not jobs:
        click.echo("You have no such job to cancel.")
    if left_ids:
        reasons = suspension or [
            "Its `run` may be suspended. Or a process hangs in the driver, or is in another container."
        ]
        print_stderr(f"Not yet ended: {some_of(left_ids, 12)}.", *reasons)
        sys.exit(1)
