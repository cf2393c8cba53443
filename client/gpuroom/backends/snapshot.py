"""Take the snapshot that `status` and `top` show."""

from gpuroom.backends.backend import Snapshot
from gpuroom.backends.chooser import BackendChooser
from gpuroom_core.errors import GpuroomError


def take_snapshot(chooser: BackendChooser, node: str | None) -> Snapshot:
    try:
        snapshot = chooser.ask(lambda backend: backend.snapshot(node), node)
    except GpuroomError as error:
        if node or error.code != "unknown_node":
            raise
        # A new server, seen from a machine without GPUs, is empty. That is not an error.
        return Snapshot([], [], [], [], chooser.server.url)
    if chooser.server_error:
        snapshot.note = chooser.describe_fallback(chooser.server_error)
    return snapshot
