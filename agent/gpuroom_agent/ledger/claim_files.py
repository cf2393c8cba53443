"""Claim file format 1: one file for each claim, and the rule that says which of them are live."""

from collections.abc import Sequence

from msgspec import Struct, structs

from gpuroom_agent.ledger.folder import ClaimsFolder
from gpuroom_agent.ledger.job_process import JobProcess
from gpuroom_core.placement.claims import is_job_listed, is_well_formed
from gpuroom_core.units import HOUR_S, KIB
from gpuroom_core.wire.claim import Claim
from gpuroom_core.wire.report import Gpu

CLAIM_SUFFIX = ".claim1"
_MAX_FILE_BYTES = 64 * KIB


class ClaimFile(Claim):
    """512f7a3 ignores these fields, and goes by `expires_at` alone. So a launch goes on renewing that."""

    uses_lock: bool = False  # the launch holds a lock on the file; Ctrl-Z keeps the lock, and `kill -9` ends it
    job: JobProcess | None = None
    server: str | None = None  # the URL of the server that granted it

    def as_claim(self) -> Claim:
        return Claim(*structs.astuple(self)[: len(Claim.__struct_fields__)])


class ClaimFiles(Struct):
    live: list[ClaimFile]  # oldest first
    ended_ids: list[str]  # their launch was killed, and their job is gone


def read_claim_files(folder: ClaimsFolder, gpus: Sequence[Gpu] | None) -> ClaimFiles:
    """`gpus` is the driver's latest reading. With one, files that are dead and over an hour old are deleted."""
    result = ClaimFiles([], [])
    for file in folder.read(CLAIM_SUFFIX, ClaimFile, _MAX_FILE_BYTES):
        claim, now = file.content, folder.clock()
        claim.user = file.user(claim.user)
        if file.name != claim.id + CLAIM_SUFFIX or not is_well_formed(claim):
            continue
        if _is_live(claim, gpus or (), now, is_locked=file.is_locked):
            result.live.append(claim)
        elif claim.uses_lock and file.is_locked:
            continue  # a suspended waiter, which may go on
        elif gpus and claim.expires_at < now - HOUR_S:
            folder.remove(file.name)
        elif claim.uses_lock:
            result.ended_ids.append(claim.id)
    result.live.sort(key=lambda claim: (claim.created_at, claim.id))
    return result


def read_claim_file(folder: ClaimsFolder, claim_id: str) -> ClaimFile | None:
    """The file of this claim, whether it is live or not."""
    name = claim_id + CLAIM_SUFFIX
    for file in folder.read(name, ClaimFile, _MAX_FILE_BYTES):
        if file.name == name and file.content.id == claim_id and is_well_formed(file.content):
            return structs.replace(file.content, user=file.user(file.content.user))
    return None


def _is_live(claim: ClaimFile, gpus: Sequence[Gpu], now: float, *, is_locked: bool) -> bool:
    if not claim.uses_lock:
        return is_live_without_lock(claim, gpus, now)
    if claim.waiting:
        # A suspended launch cannot take any room, so none is held back for it.
        return is_locked and is_live_without_lock(claim, gpus, now)
    return (
        is_locked or (claim.job is not None and claim.job.is_running()) or is_job_listed(claim, gpus, by_ancestry=False)
    )


def is_live_without_lock(claim: Claim, gpus: Sequence[Gpu], now: float) -> bool:
    if now < claim.expires_at <= now + HOUR_S:
        return True
    return claim.pid is not None and not claim.waiting and is_job_listed(claim, gpus, by_ancestry=True)
