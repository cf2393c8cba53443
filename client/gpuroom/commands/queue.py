"""gpuroom queue"""

import os
from collections.abc import Callable
from itertools import pairwise
from typing import Any, BinaryIO

import click

from gpuroom.commands.job_options import job_options
from gpuroom.commands.options import stacked
from gpuroom.config.loading import load_config
from gpuroom.job_queue.command_file import read_commands
from gpuroom.job_queue.detached import start_detached
from gpuroom.job_queue.foreground import stay_with
from gpuroom.job_queue.submitting import Queued, check_submission, new_submission, resume, submit
from gpuroom.jobs.store import JobStore
from gpuroom.launch.job import exit_like
from gpuroom.launch.run_options import RunFlags
from gpuroom.terminal.messages import print_stderr
from gpuroom.terminal.refusal import print_refusal
from gpuroom_core.errors import EXIT_NO_ROOM, GpuroomError, NoRoom
from gpuroom_core.text import printable

queue_options = stacked(
    job_options,
    click.option("--max-gpus", type=click.IntRange(1, 256), metavar="N", help="Use at most N GPUs at a time."),
    click.option("-d", "--detach", is_flag=True, help="Return at once. The queue goes on after you log out."),
)


class _Queue(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for word, following in pairwise(args):
            if word == "--wait" and os.path.isfile(following):
                raise click.UsageError("A queue always waits for room. Remove --wait, or give it a limit, such as 8h.")
            if word == "--" and following != args[-1]:
                raise click.UsageError(
                    "`queue` takes a file. For one command: echo 'python train.py' | gpuroom queue -"
                )
        return super().parse_args(ctx, args)


@click.command("queue", cls=_Queue)
@click.argument("file", type=click.File("rb"), required=False)
@queue_options
@click.option("--resume", "resumes", is_flag=True, help="Go on with a queue that was stopped or killed.")
def command(
    file: BinaryIO | None, resumes: bool, detach: bool, url: str | None, config_file: str | None, **given: Any
) -> None:
    """Run each line of a file as a job, in order, as room allows.

    \b
    gpuroom queue sweep.txt --mem 10G --detach
    gpuroom queue sweep.txt --mem auto --limit --retry 2 --max-gpus 3
    for seed in 1 2 3; do echo "python train.py $seed"; done | gpuroom queue -

    If your queue already runs, the jobs are added to it. The flags apply to each job. Without --detach, the exit
    status is 0 if all jobs have finished, and otherwise 1.
    """
    config, flags = load_config(config_file, url=url), RunFlags(**given)
    store = JobStore.of(config)
    if resumes:
        if file or flags != RunFlags():
            raise GpuroomError("--resume keeps the queue's own jobs and flags. Give it no file, and only --detach.")
        serve(store, lambda: resume(store), detach=detach)
    elif file is None:
        raise click.UsageError("Give a FILE with one command on each line, or - to read them from stdin.")
    else:
        commands = read_commands(file, "The input" if file.name == "<stdin>" else printable(file.name, 200))
        submission = new_submission(flags, config)

        def check_and_submit() -> Queued:
            check_submission(submission)
            return submit(store, submission, commands)

        serve(store, check_and_submit, detach=detach)


def serve(store: JobStore, add_jobs: Callable[[], Queued], *, detach: bool) -> None:
    try:
        queued = add_jobs()
    except NoRoom as refusal:
        print_refusal(refusal)
        exit_like(EXIT_NO_ROOM)
    notes = list(queued.notes)
    if queued.lock_descriptor is None:
        notes.insert(0, "Your queue was already running, and takes its jobs in the order of their ids.")
    elif detach:
        start_detached(store, queued.lock_descriptor, queued.revision)
    if detach:
        notes.append("The queue runs in the background. `gpuroom jobs` shows how far it is.")
    print_stderr(queued.headline, *notes)
    if not detach:
        exit_like(stay_with(store, queued))
