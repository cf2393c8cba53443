"""Turn findings into alerts that start, change severity and end without flapping."""

from collections.abc import Collection, Iterable

from msgspec import Struct, structs

from gpuroom_core.alerts.finding import Alert, Finding, RuleInput
from gpuroom_core.alerts.health import driver_unhealthy, gpu_unhealthy
from gpuroom_core.alerts.leak import leak
from gpuroom_core.alerts.near_oom import near_oom
from gpuroom_core.alerts.waste import idle_holder, keep_if_data_missing, stray_context
from gpuroom_core.wire.report import Gpu
from gpuroom_core.wire.values import Severity, severity_rank

_MEMORY_RULES = (near_oom, leak, idle_holder, stray_context)
_WASTE = ("idle_holder", "stray_context")


class AlertChange(Struct):
    """An alert began (no `before`), ended (no `after`), or changed its severity or its users."""

    before: Alert | None
    after: Alert | None

    @property
    def severities(self) -> tuple[Severity | None, Severity | None]:
        """Before and after. They are equal if only the users changed."""
        before, after = self.before, self.after
        return before.finding.severity if before else None, after.finding.severity if after else None

    @property
    def finding(self) -> Finding:
        """The latest one."""
        alert = self.after or self.before
        assert alert is not None
        return alert.finding


def evaluate_alerts(
    inputs: RuleInput, now: float, drained: Collection[str] = ()
) -> tuple[dict[str, Alert], list[AlertChange]]:
    """The node's alerts after this reading, and what changed. A fault on a `drained` UUID is only `info`."""
    found = {finding.key: finding for finding in _findings(inputs, drained)}
    gpus = {gpu.device.uuid: gpu for gpu in inputs.reading.gpus}
    alerts, changes = {}, []
    for key, old in inputs.firing.items():
        finding, gpu = found.get(key), gpus.get(old.finding.uuid or "")
        if finding is not None and _owner_changed(old.finding, finding, gpu):
            # Receivers identify an alert by its labels, so one with another owner is a new alert.
            changes.append(AlertChange(old, None))
        elif finding is not None:
            new = alerts[key] = _continued(old, found.pop(key), gpu, now)
            if new.finding.severity != old.finding.severity or set(new.finding.users) != set(old.finding.users):
                changes.append(AlertChange(old, new))
        elif gpu is not None and (_cannot_tell(old.finding, gpu) or _lingers(old, gpu, now)):
            alerts[key] = old
        elif gpu is not None and old.finding.kind in _WASTE and (kept := keep_if_data_missing(old, inputs, gpu, now)):
            alerts[key] = kept
        else:
            changes.append(AlertChange(old, None))
    for key, finding in found.items():
        alerts[key] = Alert(finding, started_at=now, seen_at=now, severe_at=now)
        changes.append(AlertChange(None, alerts[key]))
    return alerts, changes


def _findings(inputs: RuleInput, drained: Collection[str]) -> Iterable[Finding]:
    findings = list(driver_unhealthy(inputs))
    for gpu in inputs.reading.gpus:
        for finding in gpu_unhealthy(inputs, gpu):
            findings.append(structs.replace(finding, severity="info") if finding.uuid in drained else finding)
        # A MIG parent's figures are the sums of its instances, which are judged one by one.
        if gpu.used_bytes and not gpu.device.partitioned:
            for rule in _MEMORY_RULES:
                findings.extend(rule(inputs, gpu))
    return [f for f in findings if f.kind not in inputs.policy.thresholds(inputs.node, f.user).disabled]


def _owner_changed(was: Finding, finding: Finding, gpu: Gpu | None) -> bool:
    listed = gpu is not None and gpu.processes is not None
    return listed and finding.process_id != was.process_id and was.user is not None and was.user not in finding.users


def _continued(old: Alert, finding: Finding, gpu: Gpu | None, now: float) -> Alert:
    was = old.finding
    if gpu is not None and gpu.processes is None:  # Nobody is known to have left.
        finding = structs.replace(finding, user=was.user, users=was.users, pid=was.pid, process_id=was.process_id)
    rise = severity_rank(finding.severity) - severity_rank(was.severity)
    if rise > 0 or (rise < 0 and _may_fall(old, finding, now)):
        return Alert(finding, old.started_at, seen_at=now, severe_at=now)
    # Severity and owner are labels, so they stay as they were sent, and the process that it links to is that owner's.
    same = structs.replace(finding, severity=was.severity, user=was.user)
    if gpu is not None and was.user not in (None, finding.user) and finding.process_id != was.process_id:
        own = (process for process in gpu.processes or () if process.identity.user == was.user)
        if largest := max(own, key=lambda process: process.peak_bytes or 0, default=None):
            same.pid, same.process_id = largest.identity.pid, largest.id
    return Alert(same, old.started_at, seen_at=now, severe_at=old.severe_at if rise else now)


def _may_fall(old: Alert, finding: Finding, now: float) -> bool:
    # `info` after ten flat minutes has already waited longer than any swing.
    return finding.severity == "info" or now - old.severe_at >= finding.linger_s


def _cannot_tell(finding: Finding, gpu: Gpu) -> bool:
    """Missing data resolves nothing."""
    if finding.kind == "gpu_unhealthy":
        return gpu.used_bytes is None and gpu.released
    return gpu.used_bytes is None or (gpu.processes is None and finding.kind != "near_oom" and bool(finding.process_id))


def _lingers(alert: Alert, gpu: Gpu, now: float) -> bool:
    """An alert outlasts a dip, but not the job that it is about."""
    finding = alert.finding
    if now - alert.seen_at >= finding.linger_s:
        return False
    if finding.process_id is not None:
        return gpu.processes is None or any(process.id == finding.process_id for process in gpu.processes)
    return finding.kind == "gpu_unhealthy" or gpu.unlisted_age_s >= now - alert.seen_at
