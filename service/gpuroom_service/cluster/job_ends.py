"""How a job has ended, from what its agent and its `run` have reported. Either may be missing, or may come later."""

import sqlalchemy as sa
from msgspec import Struct

from gpuroom_core.postmortem.case import Case
from gpuroom_core.postmortem.diagnosis import diagnose
from gpuroom_core.postmortem.outcome import describe_briefly, state_after
from gpuroom_core.postmortem.verdict import explain
from gpuroom_core.short_commands import short_command
from gpuroom_core.views import process_view
from gpuroom_core.wire import api
from gpuroom_core.wire.report import ONE_END_S, Ending, Identity
from gpuroom_core.wire.run_facts import RunFacts
from gpuroom_core.wire.scrubbing import drop_commands, without_job_text
from gpuroom_service.store.endings import WITH_RUN_S, Ended, StoredRun, find_endings, load_ending, load_run
from gpuroom_service.store.facts import read_fact
from gpuroom_service.store.jobs import find_exit

_MAX_RANKS = 64


class JobEnd(Struct):
    """It has at least one of `ended` and `stored`."""

    ended: Ended | None
    stored: StoredRun | None
    simulated: bool
    slurm_status: int | None = None  # of the Slurm job that ended with this process

    @property
    def ending(self) -> Ending | None:
        return self.ended.ending if self.ended else None

    @property
    def exit_status(self) -> int | None:
        return self.stored.run.exit_status if self.stored else self.slurm_status

    @property
    def facts(self) -> RunFacts | None:
        return self.stored.facts if self.stored else None

    def postmortem(self) -> api.Postmortem:
        postmortem = explain(self.ending, self.exit_status, facts=self.facts)
        if self.ending and self.ending.logged_oom:
            postmortem.evidence.insert(0, "Its stderr ends with an OOM error. Its owner's `gpuroom why` shows that.")
        return postmortem

    def view(self) -> api.EndedJob:
        """The state and the cause are those of the owner's `gpuroom jobs`, if the launch has sent them."""
        status = self.exit_status
        case = Case.of(self.ending, status, facts=self.facts)
        process, cause = view_of_ended(self.ended) if self.ended else None, diagnose(case)[0]
        state = state_after(cause, status) if status is not None else "failed" if case.failure else None
        job = api.EndedJob(state=state, cause=cause, exit_status=status, process=process, simulated=self.simulated)
        if process:
            job.user, job.command, job.node = process.user, process.command, process.node
            job.user_is_uncertain, job.short_command = process.user_is_uncertain, process.short_command
            job.gpu_labels, job.peak_bytes, job.ended_at = [process.gpu_label], process.peak_bytes, process.ended_at
            job.duration_seconds = case.ending.process.age_s if case.ending else None
        if self.stored:
            run, label = self.stored.run, self.stored.label
            if job.user_is_uncertain and run.user and run.user != job.user:
                job.user, job.user_is_uncertain = run.user, False
            job.run_id, job.user, job.node = run.id, job.user or run.user, job.node or self.stored.node
            job.peak_bytes, job.ended_at = run.peak_bytes or job.peak_bytes, run.ended_at
            job.duration_seconds = run.duration_seconds
            if label:
                job.id, job.state, job.cause = label.id, label.state, label.cause or cause
                job.command, job.gpu_labels = label.command or job.command, label.gpu_labels
                job.short_command = _short_typed_command(label.command) if label.command else job.short_command
        job.outcome = "" if job.state == "cancelled" else describe_briefly(job.cause, case.failure, status)
        return job


def _short_typed_command(command: str) -> str | None:
    """People know a job by the words that they typed, so these stay unless a long path hides them."""
    return short_command(Identity(0, command=command)) if command.startswith("/") else command


def view_of_ended(ended: Ended) -> api.ProcessView:
    ending = ended.ending
    return process_view(
        ended.node, ending.device, ending.process, ending.ended_at, simulated=ended.simulated, ended=True
    )


def end_of_process(connection: sa.Connection, process_id: str, *, hide_commands: bool) -> JobEnd | None:
    if (ended := load_ending(connection, process_id)) is None:
        return None
    claim_id = ended.ending.process.identity.claim_id
    stored = load_run(connection, claim_id) if claim_id else None
    own = stored if stored and _ended_with(stored.run, ended.ending) else None
    slurm_status = None if own else _slurm_status(connection, ended.ending)
    return _shown(JobEnd(ended, own, ended.simulated, slurm_status), hide_commands=hide_commands)


def end_of_run(connection: sa.Connection, run_id: str, *, hide_commands: bool) -> JobEnd | None:
    """With the process that the probe saw fail first, or else the largest of the last processes."""
    if (stored := load_run(connection, run_id)) is None:
        return None
    found = (each.ending for each in find_endings(connection, {"claim_id": run_id}, 0, _MAX_RANKS))
    own = [ending for ending in found if _ended_with(stored.run, ending)]
    failed = stored.facts.allocator if stored.facts and stored.facts.failure else None

    def rank(ending: Ending) -> tuple[bool, bool, int]:
        device, process = ending.device, ending.process
        is_failed = (
            failed is not None and failed.pid == process.identity.pid and failed.is_on(device.label, device.uuid)
        )
        return is_failed, ending.ended_at > own[0].ended_at - ONE_END_S, process.peak_bytes or 0

    ended = load_ending(connection, max(own, key=rank).process.id) if own else None
    simulated = ended.simulated if ended else bool(read_fact(connection, "simulated"))
    return _shown(JobEnd(ended, stored, simulated), hide_commands=hide_commands)


def _slurm_status(connection: sa.Connection, ending: Ending) -> int | None:
    """A batch script has the status of its last command, so a 0 says less than an error in the job's output."""
    if (job := ending.process.identity.slurm_job) is None:
        return None
    exit = find_exit(connection, job, (ending.ended_at - WITH_RUN_S, ending.ended_at + WITH_RUN_S))
    status = exit.shell_status if exit else None
    return None if status == 0 and ending.logged_oom else status


def _ended_with(run: api.Run, ending: Ending) -> bool:
    unobserved_s = ending.recording.unobserved_s if ending.recording else 0
    return -WITH_RUN_S < run.ended_at.timestamp() - ending.ended_at < WITH_RUN_S + unobserved_s


def _shown(end: JobEnd, *, hide_commands: bool) -> JobEnd:
    """Also hides what was stored before the setting was turned on."""
    if hide_commands and end.ending:
        drop_commands(end.ending)
    # An agent of the first release does not say that it hides commands, but its processes then have none.
    if end.stored and (hide_commands or (end.ending and end.ending.process.identity.command is None)):
        end.stored.facts = end.stored.facts and without_job_text(end.stored.facts)
        if end.stored.label:
            end.stored.label.command = None
    return end
