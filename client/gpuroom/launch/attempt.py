"""One start of a job on its selected GPUs: keep its claim, watch its memory, and record how it ended.

The caller starts the job, waits for it and handles signals, so one process can have many attempts at once.
"""

import contextlib
import os
import signal
import time
from collections.abc import Callable

from msgspec import Struct

from gpuroom.backends.run_records import RunRecord, save_run_record
from gpuroom.launch.claim_renewer import ClaimRenewer
from gpuroom.launch.job import OBEY_WITHIN_S
from gpuroom.launch.job_end import JobEnd, judge_end
from gpuroom.launch.job_environment import has_own_jax_share, job_environment
from gpuroom.launch.job_inspector import JobInspector
from gpuroom.launch.job_limit import JobLimit, limits_of
from gpuroom.launch.job_monitor import JobMonitor
from gpuroom.launch.node_watch import NodeWatch
from gpuroom.launch.own_errors import harmless
from gpuroom.launch.probe_folder import ProbeFolder
from gpuroom.launch.retrying import NextAttempt, RetryPlan, plan_retry
from gpuroom.launch.run_options import Launch, Request
from gpuroom.launch.selection import Selection
from gpuroom.terminal.job_result import print_job_result
from gpuroom.terminal.messages import print_stderr
from gpuroom_agent.processes.accounts import my_name
from gpuroom_agent.processes.error_file import ErrorFile
from gpuroom_agent.processes.slurm import slurm_ids
from gpuroom_core.jobs import scheduled_job
from gpuroom_core.placement.sizing import shows_need
from gpuroom_core.postmortem.causes import CAUSES, MEMORY_VERDICTS
from gpuroom_core.postmortem.outcome import state_after
from gpuroom_core.wire import api
from gpuroom_core.wire.probe import CapRecord, LoadedRecord, ProbeRecord
from gpuroom_core.wire.report import Gpu, JobGpu, Process
from gpuroom_core.wire.scrubbing import outcome_without_job_text
from gpuroom_core.wire.values import JobState


class Listed(Struct):
    """What the user's job list says about the job."""

    id: str | None  # None if the list could not be written
    shown_command: str  # without its secrets
    stopped_as: JobState | None = None  # if the user has stopped it through the list


class AttemptEnd(Struct):
    run_id: str  # of its run record
    status: int  # in the shell's form
    state: JobState
    end: JobEnd | None  # None if it could not be judged
    following: NextAttempt | None


class Attempt:
    """Start the job with `environment`. Then call `watch` and `finish`, or `abandon` if it did not start."""

    def __init__(
        self, launch: Launch, selection: Selection, request: Request, number: int, stderr: ErrorFile | None
    ) -> None:
        """`number` counts from 1. `stderr` is the file that the job's stderr will go to."""
        self._launch, self._pid = launch, 0
        self.selection, self.request, self.number = selection, request, number
        self.run_id = selection.claim_id or os.urandom(8).hex()
        self._own_watch: NodeWatch | None = None
        self._renewer: ClaimRenewer | None = None
        self._monitor: JobMonitor | None = None
        self._send_signal: Callable[[int], None] | None = None
        self._signalled_at: float | None = None
        thresholds = launch.policy.thresholds(selection.answer.node or "", my_name())
        self._inspector = JobInspector(selection.given_gpus(), thresholds, self._find_limit_bytes, self._on_danger)
        self._probe = self._open_probe() if launch.options.probe else None
        folder = self.probe_folder = self._probe.path if self._probe else None
        size, is_exclusive = request.size, request.options.request.policy == "exclusive"
        limits = limits_of(selection, size, is_exclusive=is_exclusive) if launch.options.limit else {}
        own_jax_share = has_own_jax_share(launch.environment)
        self._limit = JobLimit(selection, limits, folder, own_jax_share=own_jax_share) if limits else None
        self.environment = job_environment(
            launch, selection, attempt=number, has_size=size is not None, limits=limits, probe_folder=folder
        )
        self._own_stderr, self._started_at = stderr, time.monotonic()

    @property
    def peak_bytes(self) -> int | None:
        return self._monitor.peak_bytes if self._monitor else None

    @property
    def gpu_use(self) -> list[JobGpu]:
        return self._monitor.use.totals() if self._monitor else []

    @property
    def has_limit(self) -> bool:
        return self._limit is not None

    def running_pids(self) -> list[int]:
        """The job's processes that have been on a GPU, and have not ended."""
        return self._monitor.running_pids() if self._monitor else []

    def abandon(self) -> None:
        self.selection.release()
        if self._probe:
            self._probe.close()

    def watch(self, pid: int, send_signal: Callable[[int], None], node_watch: NodeWatch | None = None) -> None:
        """Call it as soon as the job has started. It never raises. Without `node_watch`, it reads the driver itself."""
        self._pid, self._send_signal = pid, send_signal
        if self.selection.claim_id:
            with harmless("starting to renew the claim"):
                self._renewer = ClaimRenewer(self.selection, self._on_renewal, pid)
        with harmless("starting to watch the job's memory"):
            if node_watch is None:
                # Every `run` on the node reads all GPUs, and so it lists the processes of the other GPUs less often.
                node_watch = self._own_watch = NodeWatch(self.selection.answer.node or "", self.selection.numbers)
            self._monitor = JobMonitor(
                node_watch,
                self.selection,
                pid,
                self._launch.policy,
                self._on_danger,
                self._inspector.describe_cache,
                self._on_processes,
            )

    def finish(self, status: int, listed: Listed, *, was_told_to_end: bool = False) -> AttemptEnd:
        """`status` is in the shell's form. It never raises."""
        self._send_signal, end, retry = None, None, RetryPlan()
        outcome = api.Outcome(self._launch.key, status, time.monotonic() - self._started_at)
        ended_at, retries = time.time(), self._launch.options.retries
        with harmless("working out how the job ended"):
            end = self._judge(status)
        if retries is not None:
            with harmless("deciding whether to start the job again"):
                told = was_told_to_end or listed.stopped_as is not None
                retry = plan_retry(
                    self.request, self.selection, end, attempt=self.number, retries=retries, was_told_to_end=told
                )
        cause = end.cause if end else None
        state = "retried" if retry.following else listed.stopped_as or state_after(cause, status)
        answer = self.selection.answer
        labels = [gpu.label for gpu in answer.gpus]
        outcome.job = api.JobLabel(answer.node or "unknown", labels, state, cause, listed.id, listed.shown_command)
        if end:
            outcome.peak_bytes, outcome.facts = end.peak_bytes, end.case.facts
            outcome.scheduled_job = scheduled_job(end.case.ending.process.identity) if end.case.ending else None
            outcome.out_of_memory = CAUSES[end.cause][0] in MEMORY_VERDICTS
        with harmless("releasing the claim"):
            self._release(outcome)
        with harmless("recording the run"):
            self._save_record(outcome, end, ended_at)
        with harmless("closing the driver"):
            if self._monitor:
                self._monitor.close()
            if self._own_watch:
                self._own_watch.close()
        with harmless("explaining how the job ended"):
            if end:
                self._print_result(end, outcome)
        if retry.message:
            print_stderr(retry.message)
        return AttemptEnd(self.run_id, status, state, end, retry.following)

    def _print_result(self, end: JobEnd, outcome: api.Outcome) -> None:
        # After a failure, a launcher's other processes are still on their way out.
        left_pids = self.running_pids() if outcome.exit_status == 0 else []
        is_complete = shows_need(outcome.exit_status, outcome.duration_seconds) and not left_pids
        print_job_result(
            end.case, end.cause, end.confidence, end.peak_bytes, shows_need=is_complete, job_id=self._launch.queued_as
        )
        if left_pids:
            print_stderr(
                f"warning: The command has ended, but it has left PID {', '.join(map(str, left_pids))} on the GPU. "
                "The claim has ended, so other jobs can now take that room.",
                "In a script that starts programs with &, add `wait` at the end.",
            )

    def _open_probe(self) -> ProbeFolder | None:
        try:
            return ProbeFolder(self._on_record, self._inspector.add_problem)
        except OSError as error:
            self._inspector.add_problem(f"making its temporary folder ({error.strerror})")
            return None

    def _judge(self, status: int) -> JobEnd | None:
        if self._probe:
            self._probe.close()
        if self._monitor is None:
            return None
        facts, number = self._inspector.facts(), self._launch.options.on_near_oom
        if number and self._signalled_at is not None and time.monotonic() - self._signalled_at < OBEY_WITHIN_S:
            facts.sent_signal = signal.Signals(number).name
        return judge_end(status, facts, self._monitor, self._own_stderr, self._limit)

    def _release(self, outcome: api.Outcome) -> None:
        hidden = self._launch.config.agent.hide_commands or (self._monitor and self._monitor.server_hides_commands)
        if hidden:
            outcome = outcome_without_job_text(outcome)
        if self._renewer:
            self._renewer.finish(outcome)
        else:
            self.selection.release(outcome)

    def _save_record(self, outcome: api.Outcome, end: JobEnd | None, ended_at: float) -> None:
        run = api.Run(
            self.run_id,
            my_name(),
            outcome.command_key,
            outcome.exit_status,
            outcome.duration_seconds,
            outcome.peak_bytes,
            outcome.out_of_memory,
            api.to_datetime(ended_at),
        )
        pids, gpus = ({*self._monitor.pids}, self._monitor.gpus) if self._monitor else (set(), [])
        if outcome.facts and outcome.facts.allocator:
            pids.add(outcome.facts.allocator.pid)
        slurm, ending = slurm_ids(self._launch.environment), end.case.ending if end else None
        record = RunRecord(run, sorted({self._pid, *pids}), slurm.job, ending, gpus, outcome.facts, slurm.alias)
        save_run_record(self._launch.config, record)

    def _on_record(self, record: ProbeRecord) -> None:
        if not isinstance(record, LoadedRecord | CapRecord):
            self._inspector.add(record)
        elif self._limit:
            self._limit.add(record)

    def _on_processes(self, gpu: Gpu, processes: list[Process]) -> None:
        if self._limit:
            self._limit.observe(gpu, processes)

    def _on_renewal(self, grant: api.Grant) -> None:
        with harmless("reading the server's answer"):  # The renewals must go on.
            if self._monitor:
                self._monitor.update_from_grant(grant)

    def _find_limit_bytes(self, gpu_key: str, reserved_bytes: int) -> int | None:
        return self._monitor.find_limit_bytes(gpu_key, reserved_bytes) if self._monitor else None

    def _on_danger(self) -> None:
        number, send_signal = self._launch.options.on_near_oom, self._send_signal
        if number and send_signal:
            self._signalled_at = time.monotonic()
            print_stderr(f"Sending {signal.Signals(number).name} to the job.")
            with contextlib.suppress(OSError):
                send_signal(number)
