"""Rules for a job that does not keep to its claim, and for a GPU that cannot keep all of its claims."""

from collections.abc import Iterator

from gpuroom_core.alerts.claim_use import ClaimUse, GpuClaims
from gpuroom_core.alerts.facts import BrokenClaim, Overbooked
from gpuroom_core.alerts.finding import Finding, RuleInput, alert_key, claimed_job, gpu_finding
from gpuroom_core.units import MINUTE_S
from gpuroom_core.wire.report import Gpu
from gpuroom_core.wire.values import Kind, Severity

CLAIM_KINDS: tuple[Kind, ...] = ("over_claim", "wrong_gpu", "overbooked")
# A job that swings around its claim must not make the alert flap.
_LINGER_S = 5 * MINUTE_S


def over_claim(inputs: RuleInput, gpu: Gpu) -> Iterator[Finding]:
    claims = inputs.claims.get(gpu.device.uuid)
    for use in claims.given if claims else ():
        if use.is_over:
            yield _job_finding(inputs, gpu, use, "over_claim")


def wrong_gpu(inputs: RuleInput, gpu: Gpu) -> Iterator[Finding]:
    claims = inputs.claims.get(gpu.device.uuid)
    for use in claims.not_given if claims else ():
        labels = [other.device.label for other in inputs.reading.gpus if other.device.uuid in use.claim.held_bytes]
        yield _job_finding(inputs, gpu, use, "wrong_gpu", given_labels=tuple(labels))


def overbooked(inputs: RuleInput, gpu: Gpu) -> Iterator[Finding]:
    claims, usable_bytes = inputs.claims.get(gpu.device.uuid), gpu.device.usable_bytes
    if claims is None or not usable_bytes or len(claims.given) < 2:
        return
    if sum(use.claimed_bytes for use in claims.given) <= usable_bytes:
        return
    uses = sorted(claims.given, key=lambda use: (-use.claimed_bytes, use.claim.id))
    finding = gpu_finding(gpu, None, "overbooked", "warning", Overbooked(usable_bytes, tuple(map(claimed_job, uses))))
    yield _concerning(finding, uses)


def has_lost_its_claim(finding: Finding, inputs: RuleInput) -> bool:
    """Such an alert ends at once, whatever the driver says."""
    if finding.kind not in CLAIM_KINDS:
        return False
    if finding.kind == "overbooked":
        return True
    cause_id = next(iter(finding.claimed_bytes), None)
    return not any(use.claim.id == cause_id for each in inputs.claims.values() for use in each.given + each.not_given)


def _job_finding(inputs: RuleInput, gpu: Gpu, use: ClaimUse, kind: Kind, given_labels: tuple[str, ...] = ()) -> Finding:
    claims, uuid = inputs.claims[gpu.device.uuid], gpu.device.uuid
    # The alert is about the whole job. It stays with the process that it first named, while that one runs.
    named = [process for process in use.processes if alert_key(kind, uuid, process.id) in inputs.firing]
    process = named[0] if named else use.largest
    harmed = _harmed_by(use, claims, gpu)
    facts = BrokenClaim(claimed_job(use, process), len(use.processes), tuple(map(claimed_job, harmed)), given_labels)
    if kind == "over_claim":
        facts.has_no_size, facts.is_guess = use.claim.request.size is None, use.is_guess
    severity: Severity = "critical" if harmed else "warning"
    finding = gpu_finding(gpu, process, kind, severity, facts, linger_s=_LINGER_S)
    finding.user = finding.user if use.claim.user is None else use.claim.user
    # A neighbour that has been told stays on the list, or else each swing would end and start its alert.
    told_ids = inputs.firing[finding.key].finding.claimed_bytes if named else {}
    told = [other for other in claims.given if other is not use and other.claim.id in told_ids]
    return _concerning(finding, [use, *harmed, *told])


def _harmed_by(use: ClaimUse, claims: GpuClaims, gpu: Gpu) -> list[ClaimUse]:
    """The other jobs that have not yet filled their claims, if the GPU no longer has the memory for that."""
    usable_bytes = gpu.device.usable_bytes
    if not usable_bytes or claims.promised_bytes <= usable_bytes:
        return []
    harmed = [other for other in claims.given if other is not use and other.unused_bytes]
    return sorted(harmed, key=lambda other: -other.unused_bytes)


def _concerning(finding: Finding, uses: list[ClaimUse]) -> Finding:
    owners = [use.claim.user or (use.largest.identity.certain_user if use.processes else None) for use in uses]
    finding.users = tuple(dict.fromkeys(filter(None, owners)))
    finding.claimed_bytes = {use.claim.id: use.claimed_bytes for use in uses}
    return finding
