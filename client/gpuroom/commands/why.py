"""gpuroom why"""

import contextlib
import os
import sys
from typing import TextIO

import click
import msgspec

from gpuroom.backends.backend import JobQuery, JobRecord
from gpuroom.backends.chooser import BackendChooser
from gpuroom.backends.job_lookup import current_gpus, find_job
from gpuroom.commands.options import NAME, config_option, json_option, url_option
from gpuroom.config.loading import load_config, node_name
from gpuroom.terminal.messages import print_json, print_stderr
from gpuroom.terminal.postmortem_view import print_postmortem
from gpuroom_core.errors import GpuroomError
from gpuroom_core.postmortem.failure_log import Failure, read_failure
from gpuroom_core.postmortem.verdict import explain

_MAX_LINE_CHARS = 65536
# A log is assumed to belong to the user's last job if it was last modified this close to that job's end.
_LOG_MATCH_WINDOW_S = 120


@click.command("why")
@click.argument("job", type=NAME, required=False)
@click.option(
    "--log", type=click.File(encoding="utf-8", errors="replace"), metavar="FILE", help="The job's output; - for stdin."
)
@click.option("--user", type=NAME, help="Explain this user's last job instead of yours.")
@click.option("--node", type=NAME, help="Only jobs on this node.")
@json_option
@url_option
@config_option
def command(
    job: str | None,
    log: TextIO | None,
    user: str | None,
    node: str | None,
    as_json: bool,
    url: str | None,
    config_file: str | None,
) -> None:
    """Explain why a job ended. The default is your last job.

    JOB is a PID, a Slurm job or a pod. With --log, it also reads the job's error message, and does not need a server.
    """
    config = load_config(config_file, url=url)
    failure = read_failure(iter(lambda: log.readline(_MAX_LINE_CHARS), "")) if log else None
    chooser, query = BackendChooser(config), JobQuery(job, user, node)
    record: JobRecord | None = None
    if log is None or job or user:
        record = find_job(chooser, query)
    else:
        with contextlib.suppress(GpuroomError):
            record = _record_of_log(find_job(chooser, query), log, failure)
    if record is None:
        # The GPUs only add evidence, so there is no warning about where they were read.
        with contextlib.closing(BackendChooser(config, warn=lambda _: None)) as quiet:
            gpus = current_gpus(quiet, node or node_name(config)) if failure else []
        postmortem = explain(None, None, failure, gpus=gpus)
    else:
        postmortem = record.running or explain(record.ending, record.exit_status, failure, gpus=record.gpus)
    if log and failure is None:
        print_stderr("The log holds no error that gpuroom knows. Is it the job's stderr?")
    if record and record.simulated:
        postmortem.summary = f"[simulated] {postmortem.summary}"
    ending = record.ending if record else None
    if as_json:
        print_json(
            msgspec.structs.asdict(postmortem) | {"exit_status": record and record.exit_status, "ending": ending}
        )
    else:
        print_postmortem(postmortem, ending, sys.stdout)


def _record_of_log(last: JobRecord, log: TextIO, failure: Failure | None) -> JobRecord | None:
    same_time = abs(os.fstat(log.fileno()).st_mtime - last.ended_at) < _LOG_MATCH_WINDOW_S
    return last if same_time and (failure is None or last.exit_status != 0) else None
