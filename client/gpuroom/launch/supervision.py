"""Run a job on its selected GPUs: keep its claim, watch its memory, and record how it ended."""

import contextlib
import os
import signal
import time
from collections.abc import Sequence

from msgspec import Struct, structs

from gpuroom.backends.run_records import RunRecord, save_run_record
from gpuroom.config.schema import ConfigFile
from gpuroom.launch.claim_renewer import ClaimRenewer
from gpuroom.launch.error_file import ErrorFile
from gpuroom.launch.job import Job, shell_status
from gpuroom.launch.job_inspector import JobInspector, redacted
from gpuroom.launch.job_monitor import JobMonitor
from gpuroom.launch.probe_folder import ProbeFolder, without_probe
from gpuroom.launch.selection import Selection
from gpuroom.terminal.job_result import print_job_result
from gpuroom.terminal.messages import print_stderr
from gpuroom_agent.processes.accounts import my_name
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.postmortem.case import Case
from gpuroom_core.postmortem.causes import CAUSES, MEMORY_VERDICTS
from gpuroom_core.postmortem.diagnosis import diagnose
from gpuroom_core.postmortem.log_match import figures_agree
from gpuroom_core.units import MINUTE_S
from gpuroom_core.wire import api
from gpuroom_core.wire.report import Ending, Gpu
from gpuroom_core.wire.run_facts import RunFacts
from gpuroom_core.wire.scrubbing import without_job_text

# A job that has worked on for this long after our signal did not end because of it.
_CHECKPOINT_S = 10 * MINUTE_S


class RunOptions(Struct):
    on_near_oom: int | None
    probe: bool
    snapshot: bool


def supervise(
    job_command: Sequence[str],
    selection: Selection,
    config: ConfigFile,
    policy: AlertPolicy,
    key: str,
    options: RunOptions,
) -> int:
    """`key` is the command's key in the run records. Returns the exit code, or minus the signal that ended the job."""
    job, started, own_stderr = Job(), time.monotonic(), ErrorFile.of_this_process()
    inspector = JobInspector(selection.given_gpus(), policy.thresholds(selection.answer.node or "", my_name()))
    environment, probe = without_probe(os.environ | selection.environment()), None
    if options.probe:
        try:
            probe = ProbeFolder(inspector.add, inspector.add_problem)
            environment = probe.add_to(environment, snapshot=options.snapshot)
        except OSError as error:
            inspector.add_problem(f"making its temporary folder ({error.strerror})")
    try:
        job.start(job_command, environment)
    except (OSError, ValueError) as error:
        selection.release()
        if probe:
            probe.close()
        print_stderr(f"Cannot run '{job_command[0]}': {getattr(error, 'strerror', error)}.")
        return 127 if isinstance(error, FileNotFoundError) else 126
    signalled_at: list[float] = []

    def on_danger() -> None:
        if options.on_near_oom and job.is_running:
            signalled_at.append(time.monotonic())
            print_stderr(f"Sending {signal.Signals(options.on_near_oom).name} to the job.")
            with contextlib.suppress(OSError):
                job.send(options.on_near_oom)

    monitor = JobMonitor(selection, os.getpid(), policy, on_danger, inspector.describe_cache)
    inspector.find_limit_bytes, inspector.on_danger = monitor.find_limit_bytes, on_danger
    renewer = ClaimRenewer(selection, monitor.update_from_grant, job.pid) if selection.claim_id else None
    code = job.wait()
    status, duration_s, ended_at = shell_status(code), time.monotonic() - started, api.to_datetime(time.time())
    if probe:
        probe.close()
    facts = inspector.facts()
    peak_bytes, ending = monitor.finish(failed=status != 0 or facts.uncaught, failed_first=facts.allocator)
    if options.on_near_oom and signalled_at and time.monotonic() - signalled_at[-1] < _CHECKPOINT_S:
        facts.sent_signal = signal.Signals(options.on_near_oom).name
    facts.gpus = [Gpu(gpu.device, used_bytes=gpu.used_bytes, peak_bytes=gpu.peak_bytes) for gpu in monitor.gpus]
    # After status 0 the file can still show a failure that a pipe has hidden, but not if the probe saw it caught.
    if status != 0 or not facts.caught_ooms:
        _read_stderr(facts, ending, own_stderr, failed=status != 0)
    facts = redacted(facts)

    case = Case.of(ending, status, gpus=monitor.gpus, facts=facts)
    cause, confidence = diagnose(case)
    outcome = api.Outcome(key, status, duration_s, peak_bytes, CAUSES[cause][0] in MEMORY_VERDICTS)
    if renewer:
        hidden = config.agent.hide_commands or monitor.server_hides_commands
        renewer.finish(structs.replace(outcome, facts=without_job_text(facts) if hidden else facts))
    run_id = selection.claim_id or os.urandom(8).hex()
    run = api.Run(run_id, my_name(), key, status, duration_s, peak_bytes, outcome.out_of_memory, ended_at)
    pids = sorted({job.pid, *monitor.pids, *([facts.allocator.pid] if facts.allocator else [])})
    save_run_record(config, RunRecord(run, pids, os.environ.get("SLURM_JOB_ID"), ending, monitor.gpus, facts))
    print_job_result(case, cause, confidence, peak_bytes)
    return code


def _read_stderr(facts: RunFacts, ending: Ending | None, own_stderr: ErrorFile | None, *, failed: bool) -> None:
    """Adds the error from the job's stderr, unless the probe has seen one that says more."""
    if facts.failure and not facts.failure.is_secondary:
        return
    identity = ending.process.identity if ending else None
    redirected = identity and identity.error_file and identity.error_file != os.path.realpath("/proc/self/fd/2")
    file = ErrorFile(identity.error_file or "", identity.error_file_start) if identity and redirected else own_stderr
    with contextlib.suppress(OSError):
        logged, facts.read_stderr = file.read_failure() if file else None, file is not None
        # The jobs of a sweep can share one file.
        if logged and figures_agree(logged, ending) is not False and (failed or logged.kind == "gpu_oom"):
            facts.failure, facts.uncaught = logged, False
