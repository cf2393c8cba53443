"""Rules for a job that does not keep to its claim, and for a GPU that cannot keep all of its claims."""

from collections.abc import Iterator

from gpuroom_core.alerts.claim_use import ClaimUse, GpuClaims
from gpuroom_core.alerts.finding import Finding, RuleInput, alert_key, gpu_finding, name_process
from gpuroom_core.units import MINUTE_S, format_bytes
from gpuroom_core.wire.report import Gpu
from gpuroom_core.wire.values import Kind, Severity

CLAIM_KINDS: tuple[Kind, ...] = ("over_claim", "wrong_gpu", "overbooked")
# A job that swings around its claim must not make the alert flap.
_LINGER_S = 5 * MINUTE_S
_NAMED_CLAIMS = 4
_NEIGHBOURS_ACTION = " The other jobs can run out of memory until then, so they should save a checkpoint."


def over_claim(inputs: RuleInput, gpu: Gpu) -> Iterator[Finding]:
    claims = inputs.claims.get(gpu.device.uuid)
    for use in claims.given if claims else ():
        if not use.is_over:
            continue
        fact = f"which is more than its claim of {format_bytes(use.claimed_bytes)}."
        if use.claim.request.size is None:
            fact += " It asked for no size, so its claim is the room that the GPU had when it started."
        if use.is_guess:
            fact += " Only its start time connects it with that claim."
        action = (
            "Its owner should start it again with a larger --mem, or make it use less. "
            "`gpuroom run --limit` keeps a job within its --mem."
        )
        yield _job_finding(inputs, gpu, use, "over_claim", fact, action)


def wrong_gpu(inputs: RuleInput, gpu: Gpu) -> Iterator[Finding]:
    claims = inputs.claims.get(gpu.device.uuid)
    for use in claims.not_given if claims else ():
        labels = [other.device.label for other in inputs.reading.gpus if other.device.uuid in use.claim.held_bytes]
        action = (
            "Its owner should start it again without whatever chooses another GPU, such as a script that sets "
            "CUDA_VISIBLE_DEVICES, or `deepspeed --num_gpus`."
        )
        yield _job_finding(inputs, gpu, use, "wrong_gpu", f"but it was given GPU {', '.join(labels)}.", action)


def overbooked(inputs: RuleInput, gpu: Gpu) -> Iterator[Finding]:
    claims, usable_bytes = inputs.claims.get(gpu.device.uuid), gpu.device.usable_bytes
    if claims is None or not usable_bytes or len(claims.given) < 2:
        return
    if (claimed_bytes := sum(use.claimed_bytes for use in claims.given)) <= usable_bytes:
        return
    uses = sorted(claims.given, key=lambda use: (-use.claimed_bytes, use.claim.id))
    summary = (
        f"The claims on {inputs.place(gpu)} add up to {format_bytes(claimed_bytes)}, but it has only "
        f"{format_bytes(usable_bytes)}: {_name_claims(uses)}."
    )
    action = (
        "These jobs can run out of memory although they stay within their claims. "
        "Save a checkpoint, and start one of them again, so that it gets other room."
    )
    finding = gpu_finding(gpu, None, "overbooked", "warning", summary, action)
    yield _concerning(finding, uses)


def has_lost_its_claim(finding: Finding, inputs: RuleInput) -> bool:
    """Such an alert ends at once, whatever the driver says."""
    if finding.kind not in CLAIM_KINDS:
        return False
    if finding.kind == "overbooked":
        return True
    cause_id = next(iter(finding.claimed_bytes), None)
    return not any(use.claim.id == cause_id for each in inputs.claims.values() for use in each.given + each.not_given)


def _job_finding(inputs: RuleInput, gpu: Gpu, use: ClaimUse, kind: Kind, fact: str, action: str) -> Finding:
    claims, uuid = inputs.claims[gpu.device.uuid], gpu.device.uuid
    # The alert is about the whole job. It stays with the process that it first named, while that one runs.
    named = [process for process in use.processes if alert_key(kind, uuid, process.id) in inputs.firing]
    process = named[0] if named else use.largest
    count = len(use.processes)
    subject = name_process(process.identity)
    subject = subject if count == 1 else f"The job of {subject}, with its {count} processes,"
    size = format_bytes(use.used_bytes) if use.used_bytes else "memory"
    summary = f"{subject} holds {size} on {inputs.place(gpu)}, {fact}"
    if harmed := _harmed_by(use, claims, gpu):
        summary += f" It takes room that others have claimed: {_name_claims(harmed)}."
        action += _NEIGHBOURS_ACTION
    severity: Severity = "critical" if harmed else "warning"
    finding = gpu_finding(gpu, process, kind, severity, summary, action, linger_s=_LINGER_S)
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


def _name_claims(uses: list[ClaimUse]) -> str:
    names = [f"{format_bytes(use.claimed_bytes)} for {_name_job(use)}" for use in uses[:_NAMED_CLAIMS]]
    return "; ".join(names) + (f"; and {len(uses) - len(names)} more" if len(uses) > len(names) else "")


def _name_job(use: ClaimUse) -> str:
    return name_process(use.largest.identity) if use.processes else f"a job of {use.claim.user or 'an unknown user'}"
