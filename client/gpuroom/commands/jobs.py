"""gpuroom jobs"""

import time

import click

from gpuroom.commands.options import config_option, json_option
from gpuroom.config.loading import load_config
from gpuroom.jobs.listing import list_jobs
from gpuroom.jobs.records import FAILED_STATES
from gpuroom.jobs.store import JobStore
from gpuroom.terminal.jobs_view import print_jobs
from gpuroom.terminal.messages import print_json


@click.command("jobs")
@click.option("-a", "--all", "shows_all", is_flag=True, help="Also the older jobs, and all that wait.")
@click.option("--failed", is_flag=True, help="Only the failed and interrupted jobs.")
@json_option
@config_option
def command(shows_all: bool, failed: bool, as_json: bool, config_file: str | None) -> None:
    """List your waiting, running and ended jobs on this machine."""
    listing = list_jobs(JobStore.of(load_config(config_file)), time.time())
    if failed:
        listing.jobs = [job for job in listing.jobs if job.state in FAILED_STATES]
    if as_json:
        print_json(listing)
    elif listing.jobs:
        print_jobs(listing, shows_all=shows_all)
    else:
        click.echo(
            "None of your jobs has failed." if failed else "You have no jobs here. `run` and `queue` start them."
        )
