"""gpuroom why"""

import contextlib
import os
import stat
import sys
from collections.abc import Sequence
from typing import TextIO

import click
import msgspec

from gpuroom.backends.backend import JobQuery, JobRecord
from gpuroom.backends.chooser import BackendChooser
from gpuroom.backends.job_lookup import current_gpus, find_job, find_job_of_log
from gpuroom.backends.slurm_arrays import describe_choice
from gpuroom.commands.options import NAME, config_option, json_option, notify_options, url_option
from gpuroom.config.loading import load_config, node_name
from gpuroom.config.schema import ConfigFile
from gpuroom.jobs.explaining import explain_listed_job
from gpuroom.jobs.following import follow_on_server, follow_process, wait_for_end
from gpuroom.jobs.listing import current_job
from gpuroom.jobs.records import number_of
from gpuroom.jobs.store import JobStore
from gpuroom.launch.run_options import RunFlags
from gpuroom.notify.reporting import deliver, needs_message, report_failure
from gpuroom.notify.sending import check_urls
from gpuroom.notify.texts import describe_followed_end
from gpuroom.terminal.messages import print_json, print_stderr
from gpuroom.terminal.postmortem_view import print_postmortem
from gpuroom_agent.ledger.job_process import JobProcess
from gpuroom_agent.processes.accounts import my_name
from gpuroom_agent.processes.error_file import ErrorFile
from gpuroom_core.postmortem.failure_log import read_failure
from gpuroom_core.postmortem.log_match import figures_agree
from gpuroom_core.postmortem.outcome import describe_briefly, has_died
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
@click.option("-f", "--follow", is_flag=True, help="Wait until JOB has ended, and then explain its end.")
@notify_options
@json_option
@url_option
@config_option
def command(
    job: str | None,
    log: TextIO | None,
    user: str | None,
    node: str | None,
    follow: bool,
    notify: tuple[str, ...],
    no_notify: bool,
    as_json: bool,
    url: str | None,
    config_file: str | None,
) -> None:
    """Explain why a job ended. The default is your last job.

    JOB is an id from `gpuroom jobs`, a PID, a Slurm job or a pod. With --log, it also reads the job's error message,
    and does not need a server.
    """
    config = load_config(config_file, url=url)
    if notify and not follow:
        raise click.UsageError("--notify sends a message when a job dies, so it needs --follow.")
    if follow and (job is None or log):
        raise click.UsageError(
            "--follow needs a JOB, such as a PID. It finds the job's log by itself, so give no --log."
        )
    urls = RunFlags(notify=notify, no_notify=no_notify).notify_urls(config) if follow else ()
    check_urls(urls)
    chooser, query, store = BackendChooser(config), JobQuery(job, user, node), JobStore.of(config)
    chooser.server.claims.send_postponed()
    if job and number_of(job) is not None and user in (None, my_name()) and chooser.is_this_node(node) and not log:
        listed = wait_for_end(store, job) if follow else current_job(store, job)
        _print(*explain_listed_job(chooser, store, listed), as_json=as_json)
        if needs_message(listed):
            report_failure(store, listed, urls, node_name(config))
    elif job and follow:
        _follow(config, chooser, query, urls, as_json=as_json)
    else:
        _print(*_look_up(config, chooser, query, log), as_json=as_json)


def _look_up(
    config: ConfigFile, chooser: BackendChooser, query: JobQuery, log: TextIO | None
) -> tuple[Postmortem, JobRecord | None]:
    failure = read_failure(iter(lambda: log.readline(_MAX_LINE_CHARS), "")) if log else None
    if query.job and number_of(query.job) is not None and log:
        query.job = current_job(JobStore.of(config), query.job).run_id or query.job
    if log is None or query.job or query.user:
        record: JobRecord | None = find_job(chooser, query)
    else:
        status = os.fstat(log.fileno())
        record = find_job_of_log(chooser, query, failure, status.st_mtime if stat.S_ISREG(status.st_mode) else None)
    if record is None:
        # The GPUs only add evidence, so there is no warning about where they were read.
        with contextlib.closing(BackendChooser(config, warn=lambda _: None)) as quiet:
            gpus = current_gpus(quiet, query.node or node_name(config)) if failure else []
        postmortem = explain(None, None, failure, gpus=gpus, log_was_read=True)
    else:
        postmortem = record.running or _explain_record(record, failure, has_log=log is not None)
    if log and failure is None:
        print_stderr("The log holds no error that gpuroom knows. Is it the job's stderr?")
    return postmortem, record


def _follow(
    config: ConfigFile, chooser: BackendChooser, query: JobQuery, urls: Sequence[str], *, as_json: bool
) -> None:
    name, node = query.job or "", query.node or node_name(config)
    is_pid = name.isascii() and name.isdecimal()
    process = JobProcess.of(int(name)) if is_pid and chooser.is_this_node(query.node) else None
    if is_pid and process is None and chooser.is_this_node(query.node):
        print_stderr(f"No process on this machine has the PID {name}, so gpuroom looks in its records.")
    end = follow_process(chooser, process, node) if process else follow_on_server(chooser, query)
    postmortem = _explain_record(end.record, end.failure, has_log=end.log_was_read)
    _print(postmortem, end.record, as_json=as_json)
    failure, status = end.failure or (end.record.facts and end.record.facts.failure) or None, end.record.exit_status
    if has_died(postmortem.cause, status):
        outcome = describe_briefly(postmortem.cause, failure, status)
        title = f"PID {name}" if process else f"Job {name}"
        for url in urls:
            deliver(
                JobStore.of(config), url, describe_followed_end(title, node, outcome, postmortem, end.record.ending)
            )
    elif urls and postmortem.cause not in ("finished", "finished_after_error"):
        print_stderr("--notify: No message is sent, because nothing shows that the job has failed.")


def _print(postmortem: Postmortem, record: JobRecord | None, *, as_json: bool) -> None:
    if record and record.other_aliases:
        print_stderr(describe_choice(record))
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
