"""Find users and nodes by a part of their name, as people type it into a search field."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from gpuroom_service.store.endings import nodes_with_endings, users_with_endings
from gpuroom_service.store.nodes import Node


def names_like(text: str, names: Collection[str]) -> frozenset[str]:
    """An exact name matches only itself, so that `gpu1` does not also mean `gpu10`. A part matches in any case."""
    return frozenset([text] if text in names else (name for name in names if text.lower() in name.lower()))


def search_jobs(
    connection: sa.Connection, nodes: Sequence[Node], user_like: str | None, node_like: str | None
) -> dict[str, object]:
    """The names that `user` and `node` may have. Running and ended jobs both count, so both lists mean the same."""
    wanted: dict[str, object] = {}
    if user_like:
        processes = (each for node in nodes for gpu in node.state.reading.gpus for each in gpu.processes or ())
        running = {process.identity.user for process in processes if process.identity.user}
        wanted["user"] = names_like(user_like, running | users_with_endings(connection))
    if node_like:
        wanted["node"] = names_like(node_like, {node.name for node in nodes} | nodes_with_endings(connection))
    return wanted
