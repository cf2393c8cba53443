"""Enter a server's grant into the claims folder, unless a claim that the server did not know has taken the room."""

from collections.abc import Sequence

from msgspec import structs

from gpuroom.backends.own_claim import OwnClaim
from gpuroom_agent.ledger.claim_files import ClaimFile, read_claim_files
from gpuroom_core.placement.claims import WAITING_TTL_S, parse_request
from gpuroom_core.units import format_bytes
from gpuroom_core.wire import api
from gpuroom_core.wire.claim import Claim

# The server has the claim, so a launch does not wait long for the folder.
_LOCK_TIMEOUT_S = 5


def enter_grant(own: OwnClaim, request: api.ClaimRequest, grant: api.Grant, asked_at: float) -> dict[str, str]:
    """Returns the reason for each GPU, by UUID, that lacks the room. If there is one, no file is written.

    Raises FolderError.
    """
    claim = own.claim = _as_claim(own, request, grant)  # If the folder fails now, a renewal writes the file.
    if claim.waiting:
        own.write_file(claim)
        return {}
    with own.folder.locked(_LOCK_TIMEOUT_S):
        live = [file for file in read_claim_files(own.folder, None).live if file.id not in grant.released_ids]
        files = [file for file in live if _may_be_unknown(file, own, asked_at)]
        conflicts = {gpu.uuid or "": reason for gpu in grant.gpus if (reason := _conflict(gpu, files))}
        if not conflicts:
            own.write_file(claim)
    return conflicts


def _may_be_unknown(file: ClaimFile, own: OwnClaim, asked_at: float) -> bool:
    """The same server has taken its later grants into account, and it alone knows if a `pick` has been released."""
    if file.id == own.id or file.waiting:
        return False
    return file.server != own.server_url or (file.uses_lock and (file.granted_at or 0) < asked_at)


def _conflict(gpu: api.GpuView, files: Sequence[ClaimFile]) -> str | None:
    known_ids, uuid = {claim.id for claim in gpu.claims}, gpu.uuid or ""
    unknown = [file for file in files if uuid in file.held_bytes and file.id not in known_ids]
    claimed_bytes = sum(file.held_bytes[uuid] for file in unknown)
    # What their jobs use already is not part of the room.
    used_bytes = sum(
        min(file.held_bytes[uuid], sum(p.used_bytes or 0 for p in gpu.processes if p.claim_id == file.id))
        for file in unknown
    )
    is_exclusive = bool(unknown) and (gpu.unavailable or any(file.request.policy == "exclusive" for file in unknown))
    if claimed_bytes - used_bytes <= (gpu.room_bytes or 0) and not is_exclusive:
        return None
    users = ", ".join(sorted({file.user or "someone" for file in unknown}))
    claimed = f"{format_bytes(claimed_bytes)} is claimed by {users}"
    return f"{gpu.node} GPU {gpu.label}: {claimed}, which the server does not know yet."


def _as_claim(own: OwnClaim, request: api.ClaimRequest, grant: api.Grant) -> Claim:
    now, wish = own.folder.clock(), parse_request(structs.replace(request, node=None))
    claim = Claim(own.id, wish, request.user, own.created_at, now, request.ttl_seconds, request.pid)
    if not grant.is_held:
        expires_at = now + (grant.ask_again_seconds or 0) + WAITING_TTL_S
        return structs.replace(claim, expires_at=expires_at, reserved=tuple(grant.held_back_uuids))
    return structs.replace(
        claim,
        node=grant.node,
        granted_at=now,
        expires_at=now + claim.ttl_s,
        held_bytes={gpu.uuid or "": c.claimed_bytes for gpu in grant.gpus for c in gpu.claims if c.id == grant.id},
        earlier_pids=tuple(process.pid for gpu in grant.gpus for process in gpu.processes),
    )
