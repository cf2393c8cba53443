"""Decide whether a job ended because another job took the room that it had claimed, and say who did."""

from gpuroom_core.alerts.claim_use import tolerance_bytes
from gpuroom_core.postmortem.case import Case
from gpuroom_core.postmortem.needed_size import needed_bytes
from gpuroom_core.process_names import name_process
from gpuroom_core.units import format_bytes
from gpuroom_core.wire.report import ClaimAtEnd, Overrun


def was_claim_taken(case: Case, *, others_are_blamed: bool) -> bool:
    """`others_are_blamed` says that the error or the recording already points to other processes."""
    claim = case.claim
    if claim is None or not claim.overruns or case.met_a_cap or case.is_on_another_gpu:
        return False
    if need_on_gpu_bytes(case, claim) > claim.claimed_bytes + tolerance_bytes(claim.claimed_bytes):
        return False
    excess_bytes = sum(overrun.used_bytes - overrun.claimed_bytes for overrun in claim.overruns)
    # If most of the missing room is held by processes without a claim, then they are the cause.
    return (claim.missing_bytes > 0 or others_are_blamed) and excess_bytes >= claim.missing_bytes / 2


def need_on_gpu_bytes(case: Case, claim: ClaimAtEnd) -> int:
    """What all of the job's processes held on that GPU, plus the request that was refused."""
    final = case.final if case.ending and case.ending.device.label == claim.gpu_label else None
    sibling_bytes = max(case.facts.oom.sibling_bytes if case.facts.oom else 0, final.sibling_bytes if final else 0)
    return max(claim.used_bytes, needed_bytes(case, final.own_bytes if final else None) + sibling_bytes)


def is_over_own_claim(claim: ClaimAtEnd) -> bool:
    return claim.used_bytes > claim.claimed_bytes + tolerance_bytes(claim.claimed_bytes)


def describe_overrun(overrun: Overrun, gpu_label: str) -> str:
    held = f"The job of {name_process(overrun.identity)} held {format_bytes(overrun.used_bytes)} on GPU {gpu_label}"
    if not overrun.claimed_bytes:
        return f"{held}, although it was given another GPU."
    return f"{held}, although its claim was only {format_bytes(overrun.claimed_bytes)}."


def describe_own_claim(claim: ClaimAtEnd) -> str:
    left = f", but others left it only {format_bytes(claim.room_bytes)}" if claim.missing_bytes else ""
    return f"This job had claimed {format_bytes(claim.claimed_bytes)} there{left}."
