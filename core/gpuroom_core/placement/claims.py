"""Placement requests, claims, and the matching of processes to claims."""

from collections.abc import Sequence

from msgspec import Struct, field

from gpuroom_core.jobs import started_together
from gpuroom_core.units import Size, parse_size
from gpuroom_core.wire.api import ClaimRequest
from gpuroom_core.wire.report import Gpu, Process, Record
from gpuroom_core.wire.values import AnyPlacementPolicy

CLAIM_VARIABLE = "GPUROOM_CLAIM"
PICK_TTL_S = 60.0
RUN_TTL_S = 30.0
WAITING_TTL_S = 14.0  # a waiting claim expires if its next renewal is this late
RENEWALS_PER_TTL = 4  # so that a claim survives two lost renewals


class PlacementRequest(Struct, frozen=True, omit_defaults=True):
    size: Size | None = None  # per GPU; None asks for all the room of a GPU that is at least half free
    count: int = 1
    node: str | None = None
    model: str | None = None
    uuids: frozenset[str] | None = None
    policy: AnyPlacementPolicy = "spread"  # an unknown policy from a newer version is treated as "spread"
    outside_allocation: bool = False  # the caller shows no sign that Slurm or Kubernetes gave it these UUIDs

    @classmethod
    def from_api(cls, body: ClaimRequest) -> "PlacementRequest":
        """Raises GpuroomError if the size is invalid."""
        uuids = [uuid.strip() for uuid in body.uuids.split(",")] if isinstance(body.uuids, str) else body.uuids
        size = None if body.mem is None else parse_size(str(body.mem))
        uuid_set = None if uuids is None else frozenset(uuids)
        return cls(size, body.count, body.node, body.model, uuid_set, body.policy, body.outside_allocation)


class Claim(Record):
    id: str
    request: PlacementRequest = field(name="wish")
    user: str | None
    created_at: float
    expires_at: float
    ttl_s: float
    pid: int | None = None  # the process whose descendants are the job
    node: str | None = None
    held_bytes: dict[str, int] = {}  # by GPU UUID; empty while it waits
    earlier_process_ids: tuple[str, ...] = field(default=(), name="known")  # on those GPUs before the claim
    reserved: tuple[str, ...] = ()  # while it waits, later jobs must leave it room on these GPUs
    granted_at: float | None = None  # None while it waits, and if 512f7a3 granted it

    @property
    def waiting(self) -> bool:
        return not self.held_bytes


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
        elif ancestor and (ancestor.pid == identity.pid or process.id not in ancestor.earlier_process_ids):
            matches[process.id] = ancestor.id
        elif not process.graphics_only and identity.claim_id is None:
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
    return process.id not in claim.earlier_process_ids and (any_user_matches or identity.user == claim.user)
