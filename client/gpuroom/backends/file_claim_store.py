"""Adapt this node's claims folder to the ClaimStore interface of the placement code."""

from gpuroom.backends.own_claim import OwnClaim
from gpuroom_agent.ledger.folder import ClaimsFolder
from gpuroom_agent.ledger.node_claims import read_node_claims
from gpuroom_agent.monitor import Observation
from gpuroom_core.placement.room import NodeCapacity, node_capacity
from gpuroom_core.wire.claim import Claim


class FileClaimStore:
    """A ClaimStore for one request on this node. Without `own`, it can only advise."""

    def __init__(self, folder: ClaimsFolder, node: str, observation: Observation, own: OwnClaim | None = None) -> None:
        found = read_node_claims(folder, observation.reading.gpus)
        self.claims = [claim for claim in found.claims if own is None or claim.id != own.id]
        self._node, self._observation, self._drains, self._own = node, observation, found.drains, own

    def nodes(self, name: str | None) -> list[NodeCapacity]:
        return [self.lock_node(self._node)]

    def lock_node(self, name: str) -> NodeCapacity:
        reading, taken_at = self._observation.reading, self._observation.at
        return node_capacity(self._node, reading, self.claims, self._drains, taken_at=taken_at)

    def waiting_ahead(self, node: str | None) -> list[Claim]:
        own = self._own
        waiting = [claim for claim in self.claims if claim.waiting]
        return [claim for claim in waiting if own is None or (claim.created_at, claim.id) < (own.created_at, own.id)]

    def save(self, claim: Claim) -> NodeCapacity | None:
        assert self._own is not None
        self._own.write_file(claim)
        self.claims.append(claim)
        return self.lock_node(self._node)
