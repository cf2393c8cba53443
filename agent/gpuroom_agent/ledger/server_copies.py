"""Server copy format 1: an agent's copy of its server's claims and drains, for launches that cannot ask that server."""

from collections.abc import Sequence

from msgspec import Struct

from gpuroom_agent.ledger.claim_files import is_live_without_lock
from gpuroom_agent.ledger.folder import ClaimsFolder
from gpuroom_core.placement.claims import is_well_formed
from gpuroom_core.units import DAY_S, HOUR_S, MIB
from gpuroom_core.wire.claim import Claim, ServerClaims
from gpuroom_core.wire.report import Gpu

COPY_SUFFIX = ".server1"
# Only the server can undo a drain. If it is gone for good, its drains must not close the node for ever.
DRAINS_KEPT_S = HOUR_S
_KEPT_S = 7 * DAY_S
_MAX_FILE_BYTES = MIB


class ServerCopy(ServerClaims, kw_only=True):
    written_at: float


class ServerCopies(Struct):
    claims: list[Claim]
    drains: dict[str, str]
    age_s: float | None  # of the newest; None if no agent has written one here
    writer_uids: set[int]


def read_server_copies(folder: ClaimsFolder, gpus: Sequence[Gpu], skipped_name: str | None = None) -> ServerCopies:
    result = ServerCopies([], {}, None, set())
    for file in folder.read(COPY_SUFFIX, ServerCopy, _MAX_FILE_BYTES):
        copy, now = file.content, folder.clock()
        age_s = abs(now - copy.written_at)
        live = [claim for claim in copy.claims if is_well_formed(claim) and is_live_without_lock(claim, gpus, now)]
        if age_s > _KEPT_S and not live:
            folder.remove(file.name)
        elif file.name != skipped_name:
            for claim in live:
                claim.user = claim.user if file.user(claim.user) == claim.user else None
            result.claims += live
            result.writer_uids.add(file.owner_uid)
            result.drains |= copy.drains if age_s < DRAINS_KEPT_S else {}
            result.age_s = age_s if result.age_s is None else min(age_s, result.age_s)
    return result
