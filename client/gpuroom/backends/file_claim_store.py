"""Adapt this node's claim files to the ClaimStore interface of the placement code."""

from msgspec import Struct

from gpuroom.backends.claim_files import ClaimFiles
from gpuroom_agent.monitor import Observation
from gpuroom_core.placement.claims import Claim
from gpuroom_core.placement.room import NodeCapacity, node_capacity


class FileClaimStore(Struct):
    """A ClaimStore for one request on this node."""

    files: ClaimFiles
    node: str
    observation: Observation | None  # None while the driver is not read
    others: list[Claim]  # the live claims, without this request's own
    created_at: float  # of this request
    saved: Claim | None = None

    def nodes(self, name: str | None) -> list[NodeCapacity]:
        return [self.lock_node(self.node)]

    def lock_node(self, name: str) -> NodeCapacity:
        assert self.observation is not None
        claims = [*self.others, self.saved] if self.saved else self.others
        return node_capacity(self.node, self.observation.reading, claims, {}, taken_at=self.observation.at)

    def waiting_ahead(self, node: str | None) -> list[Claim]:
        return [other for other in self.others if other.waiting and other.created_at <= self.created_at]

    def save(self, claim: Claim) -> NodeCapacity | None:
        self.files.write(claim)
        self.saved = claim
        return self.lock_node(self.node) if self.observation else None
