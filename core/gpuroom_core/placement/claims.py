"""Placement requests, claims, and the matching of processes to claims."""

from collections.abc import Sequence

from gpuroom_core.jobs import started_together
from gpuroom_core.units import HOUR_S, MAX_BYTES, parse_size
from gpuroom_core.wire.api import ClaimRequest
from gpuroom_core.wire.claim import Claim, PlacementRequest
from gpuroom_core.wire.report import MAX_GPUS, MAX_NAME_CHARS, Gpu, Process

CLAIM_VARIABLE = "GPUROOM_CLAIM"
PICK_TTL_S = 60.0
RUN_TTL_S = 30.0
WAITING_TTL_S = 14.0  # a waiting claim expires if its next renewal is this late
RENEWALS_PER_TTL = 4  # so that a claim survives two lost renewals


def parse_request(body: ClaimRequest) -> PlacementRequest:
    """Raises GpuroomError if the size is invalid."""
    uuids = [uuid.strip() for uuid in body.uuids.split(",")] if isinstance(body.uuids, str) else body.uuids
    size = None if body.mem is None else parse_size(str(body.mem))
    uuid_set = None if uuids is None else frozenset(uuids)
    return PlacementRequest(
        size, body.count, body.node, body.model, uuid_set, body.policy, body.outside_allocation, body.user
    )


def is_well_formed(claim: Claim) -> bool:
    """Any user of a node can write a claim file, so its values are checked before they are used."""
    request, size = claim.request, claim.request.size
    amounts_bytes = [*claim.held_bytes.values(), size.fixed_bytes if size else 0]
    names = (claim.id, claim.user, request.model, request.policy)
    return (
        all(0 <= amount <= MAX_BYTES for amount in amounts_bytes)
        and (not size or 0 <= size.card_ratio <= 1)
        and 1 <= request.count <= MAX_GPUS
        and all(0 < time < 1e10 for time in (claim.created_at, claim.expires_at, claim.granted_at or 1))
        and 0 <= claim.ttl_s <= HOUR_S
        and all(0 <= pid < 2**31 for pid in (claim.pid or 0, *claim.earlier_pids))
        and all(len(name or "") <= MAX_NAME_CHARS for name in names)
    )


def is_job_listed(claim: Claim, gpus: Sequence[Gpu], *, by_ancestry: bool) -> bool:
    """Whether the driver lists a process that certainly belongs to the claim's job."""
    return any(
        process.identity.claim_id == claim.id
        or (
            by_ancestry
            and process.identity.claim_id is None
            and claim.pid in process.identity.ancestors
            and gpu.device.uuid in claim.held_bytes
            and not _was_there_before(claim, process)
        )
        for gpu in gpus
        for process in gpu.processes or ()
    )


def match_processes(gpu: Gpu, claims: Sequence[Claim]) -> dict[str, str]:
    """Map process ids to claim ids on this GPU. Match by environment, then by ancestry, then by start order."""
    matches: dict[str, str] = {}
    ids = {claim.id for claim in claims}
    by_pid = {claim.pid: claim for claim in claims if claim.pid}
    unowned = []
    for process in sorted(gpu.processes or (), key=lambda process: -process.age_s):
        identity = process.identity
        ancestor = next((by_pid[pid] for pid in (identity.pid, *identity.ancestors) if pid in by_pid), None)
        if identity.claim_id in ids:
            matches[process.id] = identity.claim_id or ""
        elif ancestor and (ancestor.pid == identity.pid or not _was_there_before(ancestor, process)):
            matches[process.id] = ancestor.id
        elif process.is_job and identity.claim_id is None:
            unowned.append(process)

    unmatched = sorted((claim for claim in claims if claim.id not in matches.values()), key=lambda c: c.created_at)
    guessed: list[Process] = []
    for process in unowned:
        relative = next((other for other in guessed if started_together(other.identity, process.identity)), None)
        claim = next((claim for claim in unmatched if _may_be_job_of(claim, process)), None)
        if relative is not None:
            matches[process.id] = matches[relative.id]
        elif claim is not None:
            unmatched.remove(claim)
            matches[process.id] = claim.id
            guessed.append(process)
    return matches


def _may_be_job_of(claim: Claim, process: Process) -> bool:
    """Docker's daemon starts a container, so its environment, ancestry and user do not identify the claim."""
    identity = process.identity
    any_user_matches = identity.user is None or claim.user is None or identity.container is not None
    return not _was_there_before(claim, process) and (any_user_matches or identity.user == claim.user)


def _was_there_before(claim: Claim, process: Process) -> bool:
    return process.id in claim.earlier_process_ids or process.identity.pid in claim.earlier_pids
