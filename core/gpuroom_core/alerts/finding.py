"""The input and output of alert rules, and the text helpers that they share."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from gpuroom_core.alerts.claim_use import GpuClaims
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.jobs import scheduled_job
from gpuroom_core.units import format_bytes
from gpuroom_core.wire.report import Gpu, Identity, Process, Reading, Record, ScheduledJob
from gpuroom_core.wire.values import Kind, Severity

# For these kinds, a GPU can have several alerts, and each names its own process.
PER_PROCESS_KINDS: tuple[Kind, ...] = ("leak", "idle_holder", "stray_context", "over_claim", "wrong_gpu")


class Finding(Record):
    """A rule's statement that something is wrong now."""

    kind: Kind
    severity: Severity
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

    @property
    def key(self) -> str:
        if self.job and self.uuid is None:  # It is about all of the job's GPUs on the node.
            return alert_key(self.kind, None, self.job.key)
        return alert_key(self.kind, self.uuid, self.process_id if self.kind in PER_PROCESS_KINDS else None)


def alert_key(kind: Kind, uuid: str | None = None, subject: str | None = None) -> str:
    """`subject` is the id of a process, or the key of a job."""
    return f"{kind}/{uuid or ''}/{subject or ''}"


class Alert(Record):
    finding: Finding
    started_at: float
    seen_at: float  # when its rule last found it
    severe_at: float  # when its rule last found it at this severity
    unknown_at: float | None = None  # the last time after `seen_at` at which its process's activity was unknown


class RuleInput(Struct):
    """The input of a rule. `firing` lets a rule apply its separate threshold for resolving an alert."""

    node: str
    reading: Reading
    policy: AlertPolicy
    firing: Mapping[str, Alert]
    claims: Mapping[str, GpuClaims] = {}  # by UUID, from `measure_claims`

    def place(self, gpu: Gpu) -> str:
        return f"{self.node} GPU {gpu.device.label}"


def gpu_finding(
    gpu: Gpu,
    process: Process | None,
    kind: Kind,
    severity: Severity,
    summary: str,
    action: str,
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
    if job and not process:  # With an exporter there are no processes, and only this says whose GPU it is.
        summary += f" The GPU belongs to {job.title}."
    return Finding(
        kind,
        severity,
        summary,
        action,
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


def name_process(identity: Identity) -> str:
    user = f"uncertain user {identity.user}" if identity.user_is_uncertain else f"user {identity.user or 'unknown'}"
    details = [f"PID {identity.pid}", user]
    if identity.slurm_job:
        details.append(f"Slurm job {identity.slurm_alias or identity.slurm_job}")
    elif identity.pod:
        details.append(f"pod {identity.namespace}/{identity.pod}" if identity.namespace else f"pod {identity.pod}")
    elif identity.container:
        details.append(f"container {identity.container}")
    return f"{identity.name or 'a process'} ({', '.join(details)})"


def name_holding(process: Process) -> str:
    return f"{name_process(process.identity)} holds {format_bytes(process.used_bytes)}"
