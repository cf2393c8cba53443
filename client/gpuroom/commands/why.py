"""gpuroom why"""

import contextlib
import os
import stat
import sys
from typing import TextIO

import click
import msgspec

from gpuroom.backends.backend import JobQuery, JobRecord
from gpuroom.backends.chooser import BackendChooser
from gpuroom.backends.job_lookup import current_gpus, find_job, find_job_of_log
from gpuroom.commands.options import NAME, config_option, json_option, url_option
from gpuroom.config.loading import load_config, node_name
from gpuroom.launch.error_file import ErrorFile
from gpuroom.terminal.messages import print_json, print_stderr
from gpuroom.terminal.postmortem_view import print_postmortem
from gpuroom_core.postmortem.failure_log import read_failure
from gpuroom_core.postmortem.log_match import figures_agree
from gpuroom_core.postmortem.verdict import explain
from gpuroom_core.wire.api import Postmortem
from gpuroom_core.wire.failure import Failure

_MAX_LINE_CHARS = 65536
# A launcher or a script can write to the job's file for some seconds after the job has left the GPU.
_LAST_WRITE_S = 30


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
    chooser.server.claims.send_postponed()
    if log is None or job or user:
        record: JobRecord | None = find_job(chooser, query)
    else:
        status = os.fstat(log.fileno())
        record = find_job_of_log(chooser, query, failure, status.st_mtime if stat.S_ISREG(status.st_mode) else None)
    if record is None:
        # The GPUs only add evidence, so there is no warning about where they were read.
        with contextlib.closing(BackendChooser(config, warn=lambda _: None)) as quiet:
            gpus = current_gpus(quiet, node or node_name(config)) if failure else []
        postmortem = explain(None, None, failure, gpus=gpus, log_was_read=True)
    else:
        postmortem = record.running or _explain_record(record, failure, has_log=log is not None)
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


def _explain_record(record: JobRecord, failure: Failure | None, *, has_log: bool) -> Postmortem:
    notes = []
    if has_log and figures_agree(failure, record.ending) is False:
        notes.append("The figures in the log do not fit this job's recording. Is it the log of another job?")
    elif not has_log and record.facts is None and record.exit_status != 0:
        failure, has_log, notes = _read_error_file(record)
    postmortem = explain(
        record.ending, record.exit_status, failure, gpus=record.gpus, facts=record.facts, log_was_read=has_log
    )
    postmortem.evidence += notes
    return postmortem


def _read_error_file(record: JobRecord) -> tuple[Failure | None, bool, list[str]]:
    """The error in the file that the agent noted, whether that file was read, and what to say about it."""
    process = record.ending.process if record.ending else None
    if process is None or process.identity.error_file is None:
        return None, False, []
    path = process.identity.error_file
    try:
        written_at = os.stat(path).st_mtime
        # A Slurm job has its own file. Any other, such as nohup.out, may have been used again.
        if written_at > record.ended_at + _LAST_WRITE_S and not process.identity.slurm_job:
            return None, False, [f"Its stderr went to {path}. That file has changed since, so it was not read."]
        is_older = written_at < record.ended_at - process.age_s - _LAST_WRITE_S
        failure = None if is_older else ErrorFile(path, process.identity.error_file_start).read_failure()
    except (OSError, ValueError) as error:
        return (
            None,
            False,
            [f"Its stderr went to {path}, which cannot be read here: {getattr(error, 'strerror', error)}."],
        )
    if figures_agree(failure, record.ending) is False:
        return None, False, [f"Its stderr went to {path}, but the last error there is another job's."]
    return failure, True, [f"Its stderr was read from {path}."]
