"""Advice for a person who looks for room: among some of the nodes, and with the nodes that are worth waiting for."""

from gpuroom_core.errors import NoRoom
from gpuroom_core.placement import life_cycle
from gpuroom_core.placement.claims import parse_request
from gpuroom_core.placement.decision import nodes_to_wait_on
from gpuroom_core.wire import api
from gpuroom_service.cluster.name_search import names_like
from gpuroom_service.service import Service
from gpuroom_service.store.claims import SqlClaimStore

_MAX_NAMED_NODES = 5


def advise(service: Service, body: api.ClaimRequest, node_like: str | None) -> api.Advice | api.Refused:
    request = parse_request(body)
    # One node, or the caller's own GPUs: a refusal then also names other nodes that have room.
    if not node_like and (request.node or request.uuids is not None):
        try:
            return service.claims.advise(body)
        except NoRoom as refusal:
            return api.Refused(refusal.reasons[0], refusal.code, refusal.reasons, refusal.nodes_with_room)
    with service.database.read() as connection:
        store = SqlClaimStore(connection, service.nodes, service.clock())
        nodes = store.nodes(request.node)
        among = names_like(node_like, [node.node for node in nodes]) if node_like else None
        if node_like and not among:
            reason = f"No node has '{node_like}' in its name."
            return api.Refused(reason, "unknown_node", [reason])
        try:
            return life_cycle.advise(store, request, among)
        except NoRoom as refusal:
            names = nodes_to_wait_on(request, nodes, among)[:_MAX_NAMED_NODES]
            return api.Refused(refusal.reasons[0], refusal.code, refusal.reasons, nodes_to_wait_on=names)
