"""A claim, as the database, the claim files and the agent's reports hold it. Fields may only be added."""

from typing import Annotated

from msgspec import Meta, Struct, field, structs

from gpuroom_core.units import Size
from gpuroom_core.wire.values import AnyPlacementPolicy

MAX_CLAIMS_PER_NODE = 1000
MAX_WAITING_PER_REPORT = 32


class PlacementRequest(Struct, frozen=True, omit_defaults=True):
    size: Size | None = None  # per GPU; None asks for all the room of a GPU that is at least half free
    count: int = 1
    node: str | None = None
    model: str | None = None
    uuids: frozenset[str] | None = None
    policy: AnyPlacementPolicy = "spread"  # an unknown policy from a newer version is treated as "spread"
    outside_allocation: bool = False  # the caller shows no sign that Slurm or Kubernetes gave it these UUIDs
    user: str | None = None  # for GPUs under MPS, which serves one user at a time


class Claim(Struct, omit_defaults=True, gc=False):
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
    earlier_pids: tuple[int, ...] = ()  # the same processes, for a reader that gives them other ids

    @property
    def waiting(self) -> bool:
        return not self.held_bytes

    def shifted(self, by_s: float) -> "Claim":
        """The same claim on another machine's clock."""
        return structs.replace(
            self,
            created_at=self.created_at + by_s,
            expires_at=self.expires_at + by_s,
            granted_at=self.granted_at and self.granted_at + by_s,
        )


class Ledger(Struct, omit_defaults=True):
    """What an agent has found in its node's claims folder."""

    read_at: float  # on the clock of the claims' own times
    claims: Annotated[list[Claim], Meta(max_length=MAX_CLAIMS_PER_NODE + MAX_WAITING_PER_REPORT)] = []
    ended: Annotated[list[str], Meta(max_length=MAX_CLAIMS_PER_NODE)] = []  # ids: the launch and its job are gone


class ServerClaims(Struct, omit_defaults=True):
    """What a launch needs from the server, and cannot find in the claim files."""

    claims: list[Claim] = []  # those with no file, such as the claims of 512f7a3 and of other REST callers
    drains: dict[str, str] = {}
