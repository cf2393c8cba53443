"""Take the snapshot that `status` shows."""

from gpuroom.backends.backend import Snapshot
from gpuroom.backends.chooser import BackendChooser
from gpuroom_core.errors import GpuroomError


def take_snapshot(chooser: BackendChooser, node: str | None) -> Snapshot:
    try:
        snapshot = chooser.ask(lambda backend: backend.snapshot(node), node)
    except GpuroomError as error:
        if not is_new_server(error, node):
            raise
        return empty_snapshot(chooser.server.url)
    if chooser.server_error:
        snapshot.note = chooser.describe_fallback(chooser.server_error)
    return snapshot


def is_new_server(error: GpuroomError, node: str | None) -> bool:
    """A new server, seen from a machine without GPUs, is empty. That is not an error."""
    return not node and error.code == "unknown_node"


def empty_snapshot(server: str | None) -> Snapshot:
    return Snapshot([], [], [], [], server)
