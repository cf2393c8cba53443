"""gpuroom job"""

import os
import time
from urllib.parse import quote

import click

from gpuroom.backends.api_client import ApiClient
from gpuroom.commands.options import DURATION, config_option, json_option, url_option
from gpuroom.config.loading import load_config
from gpuroom.config.schema import ConfigFile
from gpuroom.jobs.listing import current_job
from gpuroom.jobs.records import number_of
from gpuroom.jobs.report import report_on_listed_job
from gpuroom.jobs.store import JobStore
from gpuroom.terminal.job_view import print_job_report
from gpuroom.terminal.messages import print_json
from gpuroom_agent.processes.slurm import slurm_ids
from gpuroom_core.errors import GpuroomError, RequestError
from gpuroom_core.wire.job_report import JobReport
from gpuroom_core.wire.report import REPORT_EVERY_S

_ASK_AGAIN_S = 1.0
_FIRST_REPORT_S = REPORT_EVERY_S + 2  # After this, a job that is still unknown has had no GPU.
_TIMEOUT_S = 30


@click.command("job")
@click.argument("job", metavar="ID", required=False)
@click.option("--wait", type=DURATION, help="Wait up to this long for the job's end and its exit status, such as 20s.")
@json_option
@url_option
@config_option
def command(job: str | None, wait: float | None, as_json: bool, url: str | None, config_file: str | None) -> None:
    """Show how a job used its GPUs, and what to ask for next time.

    ID is a Slurm job (123), a task of an array (123_4), a pod (NAME or NAMESPACE/NAME), or an id from `gpuroom jobs`.
    Inside a Slurm job, the default is that job. Slurm jobs and pods need a server.
    """
    own = slurm_ids(os.environ)
    if not (job := (job or own.alias or own.job or "").strip().strip("/")):
        raise click.UsageError("Name a job, as in `gpuroom job 123`. `gpuroom usage --by job` lists the recent ones.")
    config, started_at = load_config(config_file, url=url), time.monotonic()
    while True:
        waited_s = time.monotonic() - started_at
        is_last_try = waited_s >= (wait or 0)
        try:
            report = _fetch(config, job)
            if is_last_try or _is_complete(report):
                break
        except RequestError as error:
            if is_last_try or waited_s > _FIRST_REPORT_S or error.code != "unknown_job":
                raise
        time.sleep(_ASK_AGAIN_S)
    (print_json if as_json else print_job_report)(report)


def _fetch(config: ConfigFile, job: str) -> JobReport:
    if number_of(job) is not None:
        store = JobStore.of(config)
        return report_on_listed_job(config, store, current_job(store, job))
    try:
        return ApiClient(config, timeout_s=_TIMEOUT_S).call("GET", f"jobs/{quote(job, errors='replace')}", JobReport)
    except RequestError as error:
        if error.status == 404 and error.code is None:
            raise GpuroomError("The server is too old to report on a job. Upgrade it.") from None
        raise


def _is_complete(report: JobReport) -> bool:
    """The epilog's exit status can come a little after the end."""
    needs_status = report.kind.startswith("slurm")
    return all(
        job.ended_at and not (needs_status and job.exit_status is None and job.state != "requeued")
        for job in report.tasks or [report]
    )
