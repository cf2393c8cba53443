"""Correct a process list for MPS, NVIDIA's service that runs the work of several client processes in one server."""

import os
from collections.abc import Sequence

from gpuroom_agent.sampler.messages import NvmlProcess
from gpuroom_core.tracking.events import ProcessSample
from gpuroom_core.wire.report import Identity

# The kernel keeps only 15 characters of a name, which cuts off "-server".
_SERVER_NAME = "nvidia-cuda-mps"


def correct_for_mps(processes: Sequence[ProcessSample], listed: Sequence[NvmlProcess], used_bytes: int) -> None:
    """`listed` has the driver's entry for each process."""
    servers = [process for process in processes if _is_server(process.identity)]
    if not servers and not any(entry.mps_client for entry in listed):
        return
    # The driver credits the clients' work to the server. So a process is known to be idle only if all are.
    some_work = any(process.busy is not False for process in processes)
    for process in processes:
        if some_work and process.busy is False:
            process.busy = None
    for server in servers:
        server.mps_server, server.busy = True, None
        # If the sizes add up to more than the GPU uses, the server's size includes its clients'.
        excess_bytes = sum(process.used_bytes or 0 for process in processes) - used_bytes
        if server.used_bytes and excess_bytes > 0:
            server.used_bytes = max(0, server.used_bytes - excess_bytes)


def _is_server(identity: Identity) -> bool:
    if _SERVER_NAME not in (command := identity.command or identity.name or ""):
        return False
    return os.path.basename(command.partition(" ")[0]).startswith(_SERVER_NAME)
