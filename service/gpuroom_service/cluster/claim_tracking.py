"""Follow a node's claims from one report to the next. A claim lasts as long as its job, or else by its timer."""

from msgspec import structs

from gpuroom_core.placement.claims import is_job_listed, is_well_formed, match_processes
from gpuroom_core.wire.claim import Claim, Ledger, ServerClaims
from gpuroom_core.wire.report import REPORT_EVERY_S, Gpu
from gpuroom_service.store.nodes import NodeState

# If the agent could not reach the server for this long, the node's launches probably could not either.
_SILENCE_S = 2 * REPORT_EVERY_S
# Longer than a report can be on its way.
_REMEMBER_RELEASE_S = 60.0


def follow_claims(old: NodeState, gpus: list[Gpu], ledger: Ledger | None, node: str, now: float) -> NodeState:
    """The state with its claims, ledger and process matches as of this report."""
    if not (old.claims or old.ledger or old.released or old.matches or (ledger and (ledger.claims or ledger.ended))):
        return old
    ledger = ledger and _in_server_terms(ledger, node, now)
    listed = {claim.id: claim for claim in ledger.claims} if ledger else {}
    gone_ids = {*ledger.ended, *(claim.id for claim in old.ledger_claims)} - listed.keys() if ledger else set()
    state = structs.replace(
        old,
        ledger=ledger if ledger and (ledger.claims or ledger.ended) else None,
        released={id: at for id, at in old.released.items() if id in listed or now - at < _REMEMBER_RELEASE_S},
        claims=[],
    )
    was_silent = now - old.last_seen > _SILENCE_S
    for claim in old.claims:
        if claim.id in listed:
            state.claims.append(_confirmed(claim, listed[claim.id]))
        elif until := _lasts_until(claim, gpus, now, has_left_ledger=claim.id in gone_ids, was_silent=was_silent):
            state.claims.append(claim if until == claim.expires_at else structs.replace(claim, expires_at=until))
    return _with_matches(state, gpus, now)


def server_claims(state: NodeState, now: float) -> ServerClaims:
    """For the agent's copy. A renewal can last many minutes on a large cluster, which is too long for a copy."""
    listed_ids = {claim.id for claim in state.ledger_claims if not claim.waiting}
    claims = [
        structs.replace(claim, expires_at=now + claim.ttl_s) if claim.pid else claim
        for claim in state.claims
        if claim.id not in listed_ids
    ]
    return ServerClaims(claims, state.drains)


def _in_server_terms(ledger: Ledger, node: str, now: float) -> Ledger:
    claims = [claim.shifted(now - ledger.read_at) for claim in ledger.claims]
    on_node = [
        structs.replace(claim, node=None if claim.waiting else node, request=structs.replace(claim.request, node=node))
        for claim in claims
        if is_well_formed(claim)
    ]
    return Ledger(now, on_node, ledger.ended)


def _confirmed(claim: Claim, listed: Claim) -> Claim:
    """If the server's answer was lost, the launch has chosen GPUs by itself, and those are the ones that it uses."""
    if not listed.waiting and listed.user == claim.user and listed.held_bytes != claim.held_bytes:
        return listed
    # A queue asks for its claims itself, and then names each job's own process in the claim's file.
    if not listed.waiting and listed.user == claim.user and claim.pid and listed.pid not in (None, claim.pid):
        claim = structs.replace(claim, pid=listed.pid)
    return structs.replace(claim, expires_at=listed.expires_at) if listed.expires_at > claim.expires_at else claim


def _lasts_until(claim: Claim, gpus: list[Gpu], now: float, *, has_left_ledger: bool, was_silent: bool) -> float | None:
    """For a claim that is not in the ledger. None if it has ended."""
    if claim.pid and has_left_ledger:
        return now if is_job_listed(claim, gpus, by_ancestry=False) else None
    if claim.pid and was_silent:
        return max(claim.expires_at, now + claim.ttl_s)
    if claim.expires_at > now:
        return claim.expires_at
    return now if claim.pid and is_job_listed(claim, gpus, by_ancestry=True) else None


def _with_matches(state: NodeState, gpus: list[Gpu], now: float) -> NodeState:
    """A claim without a PID has no launch that could release it, so it ends when its matched processes end."""
    claims, matches = state.held_claims(now), dict[str, str]()
    for gpu in gpus:
        if own := [claim for claim in claims if gpu.device.uuid in claim.held_bytes]:
            matches |= match_processes(gpu, own)
    unmatched_ids = set(state.matches.values()) - set(matches.values())
    unreadable = {gpu.device.uuid for gpu in gpus if gpu.processes is None}
    for claim in claims:
        if claim.id in unmatched_ids and not claim.pid and unreadable.isdisjoint(claim.held_bytes):
            state = state.without_claim(claim.id, now)
    return structs.replace(state, matches=matches)
