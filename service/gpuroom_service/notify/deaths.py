"""Notice the jobs that may have died of GPU memory. A death is one event, so its message has no reminder and no end."""

import hashlib
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from gpuroom_core.alerts.finding import Alert, Finding, new_finding
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.jobs import job_key, scheduled_job
from gpuroom_core.postmortem.case import Case
from gpuroom_core.postmortem.diagnosis import diagnose
from gpuroom_core.postmortem.outcome import is_gpu_oom
from gpuroom_core.units import DAY_S, MINUTE_S
from gpuroom_core.wire.api import Outcome
from gpuroom_core.wire.report import ScheduledJob
from gpuroom_service.store.alert_history import AlertRecord, delete_record, load_records, save_records
from gpuroom_service.store.endings import Ended, load_run, may_be_oom
from gpuroom_service.store.outbox import lock_outbox

# The reports of the job's other ranks, and that of its agent, come within this time.
_OTHER_REPORTS_S = 2.0
# `run` knows better than the recording does, so the server waits for its word.
_OUTCOME_LATE_S = MINUTE_S
_TOO_OLD_S = DAY_S
# The ranks of a job can hang for a while after the first has died. Deaths of one job that are closer count as one.
_ONE_DEATH_S = 30 * MINUTE_S


class Deaths:
    """It only records them. `verdicts.py` then gives each its words, or finds that it was none."""

    def __init__(self, policy: AlertPolicy) -> None:
        self._policy = policy

    def add_endings(
        self, connection: sa.Connection, ended: Sequence[Ended], wrapped_ids: Collection[str], now: float
    ) -> None:
        """`wrapped_ids` are the claims whose launch will report an outcome."""
        for each in ended:
            ending, identity = each.ending, each.ending.process.identity
            if now - ending.ended_at > _TOO_OLD_S or not may_be_oom(ending):
                continue
            stored = load_run(connection, identity.claim_id) if identity.claim_id else None
            # The first release cannot read an error, so its outcome does not rule out an OOM.
            if (stored and stored.label) or not is_gpu_oom(diagnose(Case.of(ending))[0]):
                continue
            is_rank = identity.local_rank is not None and identity.ancestors and not identity.slurm_job
            key = f"launcher {identity.ancestors[0]}" if is_rank else job_key(identity)
            finding = _finding(identity.certain_user, scheduled_job(identity))
            finding.process_id, finding.gpu = ending.process.id, ending.device.index
            id, known = _find_death(connection, identity.claim_id or f"{each.node}/{key}", ending.ended_at)
            wait_s = _OUTCOME_LATE_S if identity.claim_id in wrapped_ids else _OTHER_REPORTS_S
            if known is None:
                self._save(connection, id, each.node, finding, ending.ended_at, now + wait_s)

    def add_outcome(
        self, connection: sa.Connection, claim_id: str, node: str, user: str | None, outcome: Outcome, now: float
    ) -> None:
        """An outcome replaces a guess from the recording."""
        job, ended_at = outcome.job, max(0.0, now - outcome.ended_seconds_ago)
        is_oom = is_gpu_oom(job.cause) and job.state == "failed" if job else outcome.out_of_memory
        id, known = _find_death(connection, claim_id, ended_at)
        if (known and known.judge_at is None) or outcome.ended_seconds_ago > _TOO_OLD_S:
            return
        if is_oom:
            finding = _finding(user, outcome.scheduled_job)
            finding.claimed_bytes = {claim_id: 0}
            self._save(connection, id, node, finding, ended_at, now + _OTHER_REPORTS_S)
        elif known and job:
            delete_record(connection, id)

    def _save(
        self, connection: sa.Connection, id: str, node: str, finding: Finding, died_at: float, judge_at: float
    ) -> None:
        if "job_died" not in self._policy.thresholds(node, finding.user).disabled:
            alert = Alert(finding, died_at, died_at, died_at)
            record = AlertRecord(
                id,
                node,
                simulated=False,
                alert=alert,
                highest_severity="warning",
                users=finding.users,
                ended_at=died_at,
                end_cause="job_left",
                judge_at=judge_at,
            )
            save_records(connection, [record])


def _find_death(connection: sa.Connection, job: str, died_at: float) -> tuple[str, AlertRecord | None]:
    """The id of this death, and its record if it is known. A Slurm job or a pod can die several times."""
    lock_outbox(connection)
    periods = (int(died_at // _ONE_DEATH_S) + step for step in (0, -1, 1))
    ids = [hashlib.blake2b(f"death/{job}/{period}".encode(), digest_size=8).hexdigest() for period in periods]
    found = load_records(connection, ids).values()
    known = next((record for record in found if abs(record.alert.started_at - died_at) <= _ONE_DEATH_S), None)
    return (known.id if known else ids[0]), known


def _finding(user: str | None, job: ScheduledJob | None) -> Finding:
    users, jobs = (user,) if user else (), (job,) if job else ()
    return new_finding("job_died", "warning", user=user, users=users, job=job, jobs=jobs)
