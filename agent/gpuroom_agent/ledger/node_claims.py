"""Every live claim on this node, from the claim files and from the agents' copies."""

from collections.abc import Sequence

from msgspec import Struct, structs

from gpuroom_agent.ledger.claim_files import read_claim_files
from gpuroom_agent.ledger.folder import ClaimsFolder
from gpuroom_agent.ledger.server_copies import read_server_copies
from gpuroom_core.wire.claim import Claim
from gpuroom_core.wire.report import Gpu


class NodeClaims(Struct):
    claims: list[Claim]  # held and waiting, oldest first
    ended_ids: list[str]
    drains: dict[str, str]


def read_node_claims(folder: ClaimsFolder, gpus: Sequence[Gpu], skipped_copy: str | None = None) -> NodeClaims:
    """Only the claims on `gpus`, because a container can have fewer GPUs than its host. Raises FolderError."""
    files, copies = read_claim_files(folder, gpus), read_server_copies(folder, gpus, skipped_copy)
    by_id = {claim.id: claim for claim in copies.claims if claim.id not in files.ended_ids}
    by_id |= {file.id: file.as_claim() for file in files.live}
    uuids = {gpu.device.uuid for gpu in gpus}
    own = [c for c in by_id.values() if not uuids.isdisjoint(c.held_bytes or c.request.uuids or uuids)]
    for claim in own:  # Each user may call this node by another name.
        claim.request = structs.replace(claim.request, node=None)
    return NodeClaims(sorted(own, key=lambda claim: (claim.created_at, claim.id)), files.ended_ids, copies.drains)
