"""Note how a GPU's claims were kept when a job ended, for its post-mortem."""

from collections.abc import Iterable

from msgspec import structs

from gpuroom_core.alerts.claim_use import ClaimUse, GpuClaims
from gpuroom_core.units import MAX_BYTES
from gpuroom_core.wire.report import MAX_OVERRUNS, ClaimAtEnd, Gpu, Overrun

# A job takes some seconds to print its error and to exit, and its neighbour may have ended or shrunk by then.
BEFORE_END_S = 10.0


def note_claim(gpu: Gpu, claims: GpuClaims, claim_id: str, claimed_bytes: int) -> ClaimAtEnd:
    """As of one reading."""
    own_bytes = sum(use.used_bytes for use in claims.given if use.claim.id == claim_id)
    offenders = [use for use in claims.offenders if use.claim.id != claim_id and use.used_bytes]
    offenders.sort(key=lambda use: use.claimed_bytes - use.used_bytes)
    others = [use.used_bytes for use in claims.given + claims.not_given if use.claim.id != claim_id]
    others_bytes = sum(others) + sum(process.used_bytes or 0 for process in claims.unclaimed) + claims.unlisted_bytes
    usable_bytes = gpu.device.usable_bytes
    return ClaimAtEnd(
        gpu.device.label,
        min(claimed_bytes, MAX_BYTES),
        min(own_bytes, MAX_BYTES),
        None if usable_bytes is None else max(0, usable_bytes - others_bytes),
        [_as_overrun(use) for use in offenders[:MAX_OVERRUNS]],
    )


def worst_of(notes: Iterable[ClaimAtEnd]) -> ClaimAtEnd | None:
    """Of the job's last readings on one GPU, the one in which others left it the least room."""
    notes = list(notes)
    worst = min(notes, key=lambda note: (not note.overruns, note.room_bytes or 0), default=None)
    return worst and structs.replace(worst, used_bytes=max(note.used_bytes for note in notes))


def _as_overrun(use: ClaimUse) -> Overrun:
    identity = use.largest.identity
    # A name is enough. A command line would have to be hidden wherever commands are.
    named = structs.replace(identity, user=identity.user or use.claim.user or None, command=None, error_file=None)
    return Overrun(named, min(use.claimed_bytes, MAX_BYTES), min(use.used_bytes, MAX_BYTES))
