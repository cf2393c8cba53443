"""Judge how a job has ended, from what the probe, the driver and its stderr show."""

import contextlib
import os

from msgspec import Struct

from gpuroom.launch.job_inspector import redacted
from gpuroom.launch.job_limit import JobLimit
from gpuroom.launch.job_monitor import JobMonitor
from gpuroom_agent.processes.error_file import ErrorFile
from gpuroom_core.postmortem.case import Case
from gpuroom_core.postmortem.causes import Cause
from gpuroom_core.postmortem.diagnosis import STOP_SIGNALS, diagnose
from gpuroom_core.postmortem.log_match import figures_agree
from gpuroom_core.wire.failure import Failure
from gpuroom_core.wire.report import Ending, Gpu, JobGpu
from gpuroom_core.wire.run_facts import RunFacts
from gpuroom_core.wire.values import Confidence


class JobEnd(Struct):
    case: Case
    cause: Cause
    confidence: Confidence
    peak_bytes: int | None
    node_gpus: list[Gpu]  # all that this machine's driver shows
    gpu_use: list[JobGpu] = []


def judge_end(
    status: int, facts: RunFacts, monitor: JobMonitor, own_stderr: ErrorFile | None, limit: JobLimit | None
) -> JobEnd:
    """`status` is in the shell's form. `facts` are the probe's."""
    # A person who stops a healthy job should not have to wait for the driver's last samples.
    failed = facts.oom is not None if status in STOP_SIGNALS else status != 0 or facts.uncaught
    ending = monitor.finish(failed=failed, failed_first=facts.allocator)
    facts.gpus = [Gpu(gpu.device, used_bytes=gpu.used_bytes, peak_bytes=gpu.peak_bytes) for gpu in monitor.gpus]
    facts.claims = monitor.claims.at_end()
    # After status 0 the file can still show a failure that a pipe has hidden, but not if the probe saw it caught.
    if status != 0 or not facts.caught_ooms:
        _read_stderr(facts, ending, own_stderr, failed=status != 0)
    if limit:
        limit.add_facts(facts, Case.of(ending, status, gpus=monitor.gpus, facts=facts))
    case = Case.of(ending, status, gpus=monitor.gpus, facts=redacted(facts))
    return JobEnd(case, *diagnose(case), monitor.peak_bytes, monitor.all_gpus, monitor.use.totals())


def _read_stderr(facts: RunFacts, ending: Ending | None, own_stderr: ErrorFile | None, *, failed: bool) -> None:
    """Adds the error from the job's stderr, unless the probe has seen one that says more."""
    if facts.failure and not facts.failure.is_secondary:
        return
    identity = ending.process.identity if ending else None
    own_path = os.path.realpath(own_stderr.path) if own_stderr else None
    redirected = identity and identity.error_file and identity.error_file != own_path
    file = ErrorFile(identity.error_file or "", identity.error_file_start) if identity and redirected else own_stderr
    with contextlib.suppress(OSError):
        # The jobs of a sweep can share one file.
        logged, facts.read_stderr = file.read_failure(skip_explained=True) if file else None, file is not None
        if logged and _can_be_own(logged, facts, ending) and (failed or logged.kind == "gpu_oom"):
            facts.failure, facts.uncaught = logged, False


def _can_be_own(logged: Failure, facts: RunFacts, ending: Ending | None) -> bool:
    """The probe sees every OOM of PyTorch's allocator in a process that it watches."""
    is_watched = facts.allocator is not None and (ending is None or ending.process.identity.pid == facts.allocator.pid)
    is_from_allocator = logged.kind == "gpu_oom" and logged.source == "PyTorch" and logged.requested_bytes is not None
    if is_watched and is_from_allocator and not (facts.caught_ooms or facts.probe_problems):
        return False
    return figures_agree(logged, ending) is not False
