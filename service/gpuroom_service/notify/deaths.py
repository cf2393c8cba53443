"""Notice the jobs that may have died of GPU memory. A death is one event, so its message has no reminder and no end."""

import hashlib

from msgspec import Struct

from gpuroom_core.alerts.finding import Finding
from gpuroom_core.jobs import job_key, scheduled_job
from gpuroom_core.postmortem.case import Case
from gpuroom_core.postmortem.diagnosis import diagnose
from gpuroom_core.postmortem.outcome import is_gpu_oom
from gpuroom_core.units import DAY_S, MINUTE_S
from gpuroom_core.wire.alert_api import AlertView
from gpuroom_core.wire.api import Outcome, to_datetime
from gpuroom_core.wire.report import ScheduledJob
from gpuroom_service.cluster.job_ends import logged_failure
from gpuroom_service.store.endings import Ended

# The reports of the job's other ranks, and that of its agent, come within this time.
_OTHER_REPORTS_S = 2.0
# `run` knows better than the recording does, so the server waits for its word.
_OUTCOME_LATE_S = MINUTE_S
_TOO_OLD_S = DAY_S


class Death(Struct):
    """`crashes.py` gives it its words, or finds that it was none."""

    alert: AlertView
    wait_s: float
    job: ScheduledJob | None

    def __post_init__(self) -> None:
        if job := self.job:
            self.alert.job, self.alert.account, self.alert.namespace = job.id, job.account, job.namespace

    @property
    def finding(self) -> Finding:
        user, jobs = self.alert.user, (self.job,) if self.job else ()
        return Finding("job_died", "warning", "", "", user=user, users=(user,) if user else (), jobs=jobs)


def death_in_recording(ended: Ended, now: float, *, is_wrapped: bool) -> Death | None:
    ending, identity = ended.ending, ended.ending.process.identity
    if now - ending.ended_at > _TOO_OLD_S or not is_gpu_oom(diagnose(Case.of(ending, None, logged_failure(ending)))[0]):
        return None
    is_rank = identity.local_rank is not None and identity.ancestors and not identity.slurm_job
    key = f"launcher {identity.ancestors[0]}" if is_rank else job_key(identity)
    alert = _alert(identity.claim_id or f"{ended.node}/{key}", ended.node, identity.certain_user, ending.ended_at)
    alert.process_id, alert.gpu, alert.simulated = ending.process.id, ending.device.index, ended.simulated
    return Death(alert, _OUTCOME_LATE_S if is_wrapped else _OTHER_REPORTS_S, scheduled_job(identity))


def death_in_outcome(claim_id: str, node: str, user: str | None, outcome: Outcome, now: float) -> Death | None:
    is_oom = is_gpu_oom(outcome.job.cause) and outcome.job.state == "failed" if outcome.job else outcome.out_of_memory
    if not is_oom or outcome.ended_seconds_ago > _TOO_OLD_S:
        return None
    alert = _alert(claim_id, node, user, now - outcome.ended_seconds_ago)
    alert.claim_ids = [claim_id]
    return Death(alert, _OTHER_REPORTS_S, outcome.scheduled_job)


def death_id(job: str) -> str:
    return hashlib.blake2b(f"death/{job}".encode(), digest_size=8).hexdigest()


def _alert(job: str, node: str, user: str | None, ended_at: float) -> AlertView:
    return AlertView(
        id=death_id(job),
        kind="job_died",
        severity="warning",
        node=node,
        gpu=None,
        gpu_label=None,
        uuid=None,
        user=user,
        pid=None,
        process_id=None,
        summary="",
        action="",
        started_at=to_datetime(max(0.0, ended_at)),
        oom_in_seconds=None,
        silenced=False,
        simulated=False,
    )
