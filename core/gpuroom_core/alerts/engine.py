"""Turn findings into alerts that start, change severity and end without flapping."""

from collections.abc import Collection, Iterable

from msgspec import Struct, structs

from gpuroom_core.alerts.claims import has_lost_its_claim, over_claim, overbooked, wrong_gpu
from gpuroom_core.alerts.facts import WasNearOom
from gpuroom_core.alerts.finding import Alert, EndCause, Finding, RuleInput
from gpuroom_core.alerts.health import driver_unhealthy, gpu_unhealthy
from gpuroom_core.alerts.idle_allocation import idle_allocation
from gpuroom_core.alerts.leak import leak
from gpuroom_core.alerts.near_oom import after_a_job_left, has_lost_a_holder, near_oom
from gpuroom_core.alerts.waste import idle_holder, keep_if_data_missing, stray_context
from gpuroom_core.wire.report import Gpu
from gpuroom_core.wire.values import Severity, severity_rank

_MEMORY_RULES = (near_oom, leak, idle_holder, stray_context)
_CLAIM_RULES = (over_claim, wrong_gpu)
_WASTE_KINDS = ("idle_holder", "stray_context")
# When one of the jobs on a full GPU leaves, the next job of its sweep usually comes within this time.
_NEXT_JOB_S = 60.0


class AlertChange(Struct):
    """An alert began (no `before`), ended (no `after`), or changed its severity or its users."""

    before: Alert | None
    after: Alert | None
    end_cause: EndCause | None = None

    @property
    def severities(self) -> tuple[Severity | None, Severity | None]:
        """Before and after. They are equal if only the users changed."""
        before, after = self.before, self.after
        return before.finding.severity if before else None, after.finding.severity if after else None

    @property
    def alert(self) -> Alert:
        """The latest state."""
        alert = self.after or self.before
        assert alert is not None
        return alert

    @property
    def finding(self) -> Finding:
        return self.alert.finding


def evaluate_alerts(
    inputs: RuleInput, now: float, drained: Collection[str] = ()
) -> tuple[dict[str, Alert], list[AlertChange]]:
    """Return the node's alerts after this reading, and the changes. A fault on a `drained` UUID is only `info`."""
    found = {finding.key: finding for finding in _findings(inputs, drained)}
    gpus = {gpu.device.uuid: gpu for gpu in inputs.reading.gpus} if inputs.firing else {}
    alerts, changes = {}, []
    for key, old in inputs.firing.items():
        finding, gpu = found.get(key), gpus.get(old.finding.uuid or "")
        if finding is not None and _owner_changed(old.finding, finding, gpu):
            # Receivers identify an alert by its labels, so one with another owner is a new alert.
            changes.append(AlertChange(old, None, "other_owner"))
        elif finding is not None:
            new = alerts[key] = _updated_alert(old, found.pop(key), gpu, now)
            if new.finding.severity != old.finding.severity or _recipients(new.finding) != _recipients(old.finding):
                changes.append(AlertChange(old, new))
        elif has_lost_its_claim(old.finding, inputs):
            changes.append(AlertChange(old, None, "claim_ended"))
        elif gpu is not None and (kept := _kept_alert(old, gpu, inputs, now)):
            alerts[key] = kept
        else:
            changes.append(AlertChange(old, None, _end_cause(old.finding, gpu, inputs)))
    for key, finding in found.items():
        alerts[key] = Alert(finding, started_at=now, seen_at=now, severe_at=now)
        changes.append(AlertChange(None, alerts[key]))
    return alerts, changes


def _findings(inputs: RuleInput, drained: Collection[str]) -> Iterable[Finding]:
    findings, full_ratio = [*driver_unhealthy(inputs), *idle_allocation(inputs)], inputs.policy.lowest_ratio()
    for gpu in inputs.reading.gpus:
        for finding in gpu_unhealthy(inputs, gpu) if gpu.fault else ():
            findings.append(structs.replace(finding, severity="info") if finding.uuid in drained else finding)
        # A MIG parent's figures are the sums of its instances, and each instance is evaluated separately.
        is_in_use = gpu.used_bytes and not gpu.device.partitioned
        if is_in_use and _is_full_or_growing_or_idle(gpu, full_ratio):
            findings += (finding for rule in _MEMORY_RULES for finding in rule(inputs, gpu))
        if inputs.claims:
            findings += overbooked(inputs, gpu)
            findings += (finding for rule in _CLAIM_RULES if is_in_use for finding in rule(inputs, gpu))
    return [f for f in findings if f.kind not in inputs.policy.thresholds(inputs.node, f.user).disabled]


def _is_full_or_growing_or_idle(gpu: Gpu, full_ratio: float) -> bool:
    """Most GPUs are none of these, and this one check costs much less than the rules that look for them."""
    for process in gpu.processes or ():
        if process.growth or process.idle_s:
            return True
    full_bytes = full_ratio * (gpu.device.usable_bytes or 0)
    return bool(gpu.unlisted_growth) or (gpu.peak_bytes or 0) >= full_bytes or (gpu.used_bytes or 0) >= full_bytes


def _recipients(finding: Finding) -> set[object]:
    return {*finding.users, *((job.account, job.namespace) for job in finding.jobs)}


def _owner_changed(previous: Finding, finding: Finding, gpu: Gpu | None) -> bool:
    listed = gpu is not None and gpu.processes is not None
    return (
        listed
        and finding.process_id != previous.process_id
        and previous.user is not None
        and previous.user not in finding.users
    )


def _updated_alert(old: Alert, finding: Finding, gpu: Gpu | None, now: float) -> Alert:
    previous = old.finding
    # With no process list, keep the previous user and PID. The users of a claim are known without one.
    if gpu is not None and gpu.processes is None and not finding.claimed_bytes:
        finding = structs.replace(
            finding, user=previous.user, users=previous.users, pid=previous.pid, process_id=previous.process_id
        )
        finding.jobs = finding.jobs or previous.jobs
    severity_change = severity_rank(finding.severity) - severity_rank(previous.severity)
    job_left_at = _job_left_at(old, gpu, now) if severity_change < 0 else None
    if severity_change > 0 or (severity_change < 0 and _may_lower_severity(old, finding, job_left_at, now)):
        return Alert(finding, old.started_at, seen_at=now, severe_at=now)
    # Severity, user and job are labels, so keep the values that were sent. The PID must then be one of that user's.
    updated = structs.replace(finding, severity=previous.severity, user=previous.user, job=previous.job)
    if gpu is not None and previous.user not in (None, finding.user) and finding.process_id != previous.process_id:
        own = (process for process in gpu.processes or () if process.identity.certain_user == previous.user)
        if largest := max(own, key=lambda process: process.peak_bytes or 0, default=None):
            updated.pid, updated.process_id = largest.identity.pid, largest.id
    return Alert(
        updated,
        old.started_at,
        seen_at=now,
        severe_at=old.severe_at if severity_change else now,
        job_left_at=job_left_at,
    )


def _job_left_at(old: Alert, gpu: Gpu | None, now: float) -> float | None:
    return old.job_left_at or (now if has_lost_a_holder(old.finding, gpu) else None)


def _may_lower_severity(old: Alert, finding: Finding, job_left_at: float | None, now: float) -> bool:
    if job_left_at:
        return now - job_left_at >= _NEXT_JOB_S
    # A rise becomes `info` only after ten flat minutes, which is longer than any swing, so it needs no further delay.
    return finding.severity == "info" or now - old.severe_at >= finding.linger_s


def _kept_alert(old: Alert, gpu: Gpu, inputs: RuleInput, now: float) -> Alert | None:
    """For an alert that its rule no longer finds. It continues through a short drop, but ends with its own process."""
    finding = old.finding
    if _is_data_missing(finding, gpu, inputs):
        return old
    if finding.kind in _WASTE_KINDS:
        return keep_if_data_missing(old, inputs, gpu, now)
    if now - old.seen_at >= finding.linger_s or _has_lost_its_process(finding, gpu):
        return None
    if left_at := _job_left_at(old, gpu, now):
        eased = structs.replace(old, finding=after_a_job_left(finding, gpu), seen_at=now, job_left_at=left_at)
        return eased if now - left_at < _NEXT_JOB_S else None
    is_the_same = finding.process_id or finding.kind == "gpu_unhealthy" or gpu.unlisted_age_s >= now - old.seen_at
    return old if is_the_same else None


def _is_data_missing(finding: Finding, gpu: Gpu, inputs: RuleInput) -> bool:
    """Missing data must not resolve an alert."""
    if finding.kind == "gpu_unhealthy":
        return gpu.used_bytes is None and (gpu.released or bool(inputs.reading.exporter))
    if finding.kind == "over_claim" and any(
        p.id == finding.process_id and p.used_bytes is None for p in gpu.processes or ()
    ):
        return True
    return gpu.used_bytes is None or (gpu.processes is None and finding.kind != "near_oom" and bool(finding.process_id))


def _has_lost_its_process(finding: Finding, gpu: Gpu | None) -> bool:
    if finding.process_id is None or gpu is None or gpu.processes is None:
        return False
    return all(process.id != finding.process_id for process in gpu.processes)


def _end_cause(finding: Finding, gpu: Gpu | None, inputs: RuleInput) -> EndCause:
    if finding.uuid and gpu is None:
        return "gpu_removed"
    if finding.kind == "idle_allocation" and finding.job:
        job_keys = {allocation.job.key for each in inputs.reading.gpus for allocation in each.allocations}
        return "recovered" if finding.job.key in job_keys else "job_left"
    has_lost_one = isinstance(finding.facts, WasNearOom) or _has_lost_its_process(finding, gpu)
    return "process_left" if has_lost_one else "recovered"
