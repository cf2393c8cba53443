"""The input and output of alert rules."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct

from gpuroom_core.alerts.claim_use import ClaimUse, GpuClaims
from gpuroom_core.alerts.facts import ClaimedJob, Facts, holding_of
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.jobs import scheduled_job
from gpuroom_core.wire.report import Gpu, Identity, Process, Reading, Record, ScheduledJob
from gpuroom_core.wire.values import Kind, Severity

# For these kinds, a GPU can have several alerts, and each names its own process.
PER_PROCESS_KINDS: tuple[Kind, ...] = ("leak", "idle_holder", "stray_context", "over_claim", "wrong_gpu")
# These are about the hardware. They affect the users who are on it, but are about nobody's job.
HARDWARE_KINDS: tuple[Kind, ...] = ("gpu_unhealthy", "node_down")
EndCause = Literal[
    "recovered", "process_left", "claim_ended", "job_left", "gpu_removed", "other_owner", "node_removed", "unknown"
]


class Finding(Record):
    """A rule's statement that something is wrong now."""

    kind: Kind
    severity: Severity
    # Both are empty, except in an alert that database format 5 or older has stored. Such an alert has no `facts`.
    summary: str
    action: str
    uuid: str | None = None
    gpu: int | None = None
    gpu_label: str | None = None
    process_id: str | None = None
    pid: int | None = None
    user: str | None = None
    users: tuple[str, ...] = ()  # everyone affected
    oom_in_s: float | None = None
    # How long the alert waits before it resolves or lowers its severity.
    linger_s: float = 0.0
    # The claims that it concerns, by id, with their sizes on this GPU. If one job is at fault, its claim is first.
    claimed_bytes: dict[str, int] = {}
    job: ScheduledJob | None = None  # the one that it names
    jobs: tuple[ScheduledJob, ...] = ()  # all that are affected
    facts: Facts | None = None
    affects_unknown_user: bool = False

    @property
    def key(self) -> str:
        if self.job and self.uuid is None:  # It is about all of the job's GPUs on the node.
            return alert_key(self.kind, None, self.job.key)
        return alert_key(self.kind, self.uuid, self.process_id if self.kind in PER_PROCESS_KINDS else None)


def new_finding(kind: Kind, severity: Severity, facts: Facts | None = None, **fields: Any) -> Finding:
    return Finding(kind, severity, "", "", facts=facts, **fields)


def alert_key(kind: Kind, uuid: str | None = None, subject: str | None = None) -> str:
    """`subject` is the id of a process, or the key of a job."""
    return f"{kind}/{uuid or ''}/{subject or ''}"


class Alert(Record):
    finding: Finding
    started_at: float
    seen_at: float  # when its rule last found it; for `node_down`, when the node last reported
    severe_at: float  # when its rule last found it at this severity
    unknown_at: float | None = None  # the last time after `seen_at` at which its process's activity was unknown
    job_left_at: float | None = None  # when a job that helped to fill the GPU left, if that has eased the fault

    @property
    def last_found_at(self) -> float:
        return self.job_left_at or self.seen_at


class RuleInput(Struct):
    """The input of a rule. `firing` lets a rule apply its separate threshold for resolving an alert."""

    node: str
    reading: Reading
    policy: AlertPolicy
    firing: Mapping[str, Alert]
    claims: Mapping[str, GpuClaims] = {}  # by UUID, from `measure_claims`


def gpu_finding(
    gpu: Gpu,
    process: Process | None,
    kind: Kind,
    severity: Severity,
    facts: Facts,
    *,
    oom_in_s: float | None = None,
    linger_s: float = 0.0,
    concerns_all: bool = False,
) -> Finding:
    """A finding on `gpu` that names `process`. With `concerns_all`, every user of the GPU is notified."""
    user = process.identity.certain_user if process else None
    others = [each.identity.certain_user for each in gpu.processes or () if concerns_all and each.is_job]
    job = job_on_gpu(gpu, process.identity if process else None)
    jobs = jobs_on_gpus([gpu]) if concerns_all else (job,) if job else ()
    return new_finding(
        kind,
        severity,
        facts,
        uuid=gpu.device.uuid,
        gpu=gpu.device.index,
        gpu_label=gpu.device.label,
        process_id=process.id if process else None,
        pid=process.identity.pid if process else None,
        user=user,
        users=tuple(name for name in dict.fromkeys([user, *others, *(each.user for each in jobs)]) if name),
        oom_in_s=oom_in_s,
        linger_s=linger_s,
        job=job,
        jobs=jobs,
        affects_unknown_user=None in others,
    )


def job_on_gpu(gpu: Gpu, process: Identity | None) -> ScheduledJob | None:
    """The process's job. Without a process, the GPU's job, if it has exactly one."""
    if process:
        return scheduled_job(process)
    return gpu.allocations[0].job if len(gpu.allocations) == 1 else None


def jobs_on_gpus(gpus: Iterable[Gpu]) -> tuple[ScheduledJob, ...]:
    found: dict[str, ScheduledJob] = {}
    for gpu in gpus:
        running = (scheduled_job(process.identity) for process in gpu.processes or () if process.is_job)
        found |= {job.key: job for job in (*running, *(each.job for each in gpu.allocations)) if job}
    return tuple(found.values())


def claimed_job(use: ClaimUse, process: Process | None = None) -> ClaimedJob:
    """The job is named by `process`, or else by its largest."""
    process = process or (use.largest if use.processes else None)
    return ClaimedJob(use.claimed_bytes, use.used_bytes, use.claim.user, holding_of(process) if process else None)
