"""Collect the findings and hours of all GPUs, in bounded memory."""

from gpuroom_agent.analysis.fleet.result import FindingKind, Findings, FleetFinding, OwnerHours
from gpuroom_core.units import HOUR_S
from gpuroom_core.wire.report import ScheduledJob

MAX_FINDINGS = 2000  # of each kind


class Tally:
    def __init__(self) -> None:
        self.steadily_full = 0  # jobs that filled a GPU at their start, and then stayed level
        self.unmeasured_s = 0.0  # with memory in use, but no utilisation
        self.has_job_labels = False
        self._findings: dict[FindingKind, Findings] = {}
        self._owners: dict[str | None, OwnerHours] = {}

    def add(self, finding: FleetFinding) -> None:
        findings = self._findings.setdefault(finding.kind, Findings())
        findings.count += 1
        findings.worst.append(finding)
        if finding.kind == "idle_holder":
            self._owner(finding).idle += finding.gpu_hours or 0
        elif finding.kind == "oversized":
            self._owner(finding).oversized += finding.gpu_hours or 0

    def add_held(self, job: ScheduledJob, gpu_s: float) -> None:
        self._owner(job).held += gpu_s / HOUR_S

    def merge(self, other: "Tally") -> None:
        self.steadily_full += other.steadily_full
        self.unmeasured_s += other.unmeasured_s
        self.has_job_labels |= other.has_job_labels
        for name, hours in other._owners.items():
            self._owners.setdefault(name, OwnerHours(name)).held += hours.held
        for kind, findings in other._findings.items():
            for finding in findings.worst:
                self.add(finding)
            if len(self._findings[kind].worst) >= 2 * MAX_FINDINGS:
                _keep_worst(self._findings[kind])

    def findings(self, kind: FindingKind) -> Findings:
        return _keep_worst(self._findings.get(kind, Findings()))

    def owners(self) -> list[OwnerHours]:
        """The one with the most idle and oversized hours is first."""
        owners = sorted(self._owners.values(), key=lambda each: (-each.idle - each.oversized, -each.held))
        return [OwnerHours(o.owner, round(o.held, 2), round(o.idle, 2), round(o.oversized, 2)) for o in owners]

    def _owner(self, job: ScheduledJob | FleetFinding) -> OwnerHours:
        name = job.account or job.user or job.namespace
        return self._owners.get(name) or self._owners.setdefault(name, OwnerHours(name))


def badness(finding: FleetFinding) -> float:
    """Comparable within one kind."""
    full_ratio = finding.peak_bytes / finding.usable_bytes
    if finding.kind == "oversized":
        return (finding.gpu_hours or 0) * (1 - full_ratio)
    return finding.gpu_hours or 0 if finding.kind == "idle_holder" else full_ratio


def _keep_worst(findings: Findings) -> Findings:
    findings.worst.sort(key=lambda finding: (-badness(finding), finding.node, finding.gpu, finding.start))
    del findings.worst[MAX_FINDINGS:]
    return findings
