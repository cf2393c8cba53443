"""gpuroom logs"""

import contextlib
import os
import shutil
import sys
import time

import click

from gpuroom.commands.options import config_option
from gpuroom.config.loading import load_config
from gpuroom.jobs.listing import QUEUE_IS_STOPPED, current_job
from gpuroom.jobs.records import ACTIVE_STATES
from gpuroom.jobs.store import JobStore
from gpuroom.terminal.messages import print_stderr
from gpuroom_core.errors import GpuroomError

_POLL_S = 0.3


@click.command("logs")
@click.argument("job_id", metavar="ID")
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the job has ended.")
@config_option
def command(job_id: str, follow: bool, config_file: str | None) -> None:
    """Print the output of a queued job."""
    store = JobStore.of(load_config(config_file))
    job, position = current_job(store, job_id), 0
    path = store.log_path(job.number)
    if job.submission is None:
        raise GpuroomError(f"{job.id} has no log. It was started by `gpuroom run`, which leaves a job's output alone.")
    if not job.attempts:
        print_stderr(f"{job.id} has not started yet." if job.state == "waiting" else f"{job.id} never started.")
    elif not path.exists():
        raise GpuroomError(f"The log of {job.id} has been deleted. It was {path}.")
    while True:
        with contextlib.suppress(FileNotFoundError), path.open("rb") as log:
            log.seek(position if position <= os.fstat(log.fileno()).st_size else 0)
            shutil.copyfileobj(log, sys.stdout.buffer)
            position = log.tell()
        sys.stdout.buffer.flush()
        if not follow or job.state not in ACTIVE_STATES:
            return
        if job.outcome == QUEUE_IS_STOPPED:
            raise GpuroomError(f"The queue of {job.id} is stopped. `gpuroom queue --resume` starts it again.")
        time.sleep(_POLL_S)
        job = current_job(store, job_id)
