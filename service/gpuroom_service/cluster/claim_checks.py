"""Compare a node's claims with its reading, for the alert rules and for the post-mortems of its jobs."""

from gpuroom_core.alerts.claim_use import LEAVING_S, GpuClaims, measure_claims
from gpuroom_core.postmortem.claims_at_end import BEFORE_END_S, note_claim, worst_of
from gpuroom_core.wire.report import Ending, Reading, Report
from gpuroom_service.store.nodes import NodeState


def claims_for_rules(before: NodeState, state: NodeState, reading: Reading, now: float) -> dict[str, GpuClaims]:
    """`state` has the claims as of this reading, and `before` is the state after the previous one."""
    if not (claims := state.held_claims(now)):
        return {}
    just_claimed_ids = set(before.matches)
    if released_ids := {claim_id for claim_id, at in state.released.items() if now - at < LEAVING_S}:
        processes = (process for gpu in reading.gpus for process in gpu.processes or ())
        just_claimed_ids.update(process.id for process in processes if process.identity.claim_id in released_ids)
    return measure_claims(reading.gpus, claims, now, just_claimed_ids)


def add_claims_to_endings(report: Report, state: NodeState | None) -> None:
    """`state` is the one before this report. An ending that arrives late gets none: claims have no history."""
    for ending in report.endings:
        ending.claim = None
    if state is None or not report.endings:
        return
    claims = state.held_claims(state.last_seen)
    readings = [
        (at, {gpu.device.uuid: gpu for gpu in reading.gpus}, measure_claims(reading.gpus, claims, state.last_seen))
        for at, reading in ((state.taken_at, state.reading), (report.taken_at, report.reading))
        if reading and claims
    ]
    for ending in report.endings:
        uuid, claim_id = ending.device.uuid, ending.process.identity.claim_id
        if claim_id and (claimed_bytes := _claimed_bytes(ending, claim_id, state)):
            ending.claim = worst_of(
                note_claim(gpus[uuid], _without_job(measured[uuid], claim_id, state), claim_id, claimed_bytes)
                for at, gpus, measured in readings
                if uuid in measured and abs(ending.ended_at - at) <= BEFORE_END_S
            )


def _claimed_bytes(ending: Ending, claim_id: str, state: NodeState) -> int | None:
    """A launch can release its claim before the agent reports the ending. An alert about it still has its size."""
    uuid = ending.device.uuid
    sizes = [claim.held_bytes.get(uuid) for claim in state.held_claims(state.last_seen) if claim.id == claim_id]
    sizes += [each.finding.claimed_bytes.get(claim_id) for each in state.alerts.values() if each.finding.uuid == uuid]
    return next(filter(None, sizes), None)


def _without_job(claims: GpuClaims, claim_id: str, state: NodeState) -> GpuClaims:
    """The processes of a job whose claim has been released are not its neighbours."""
    others = [p for p in claims.unclaimed if state.matches.get(p.id, p.identity.claim_id) != claim_id]
    return GpuClaims(claims.given, claims.not_given, others, claims.leaving, claims.unlisted_bytes)
