"""The few values by which nodes, GPUs and processes are sorted and filtered.

An API view costs far more than these, so the server builds views only for the rows that it sends.
"""

from collections.abc import Sequence

from msgspec import Struct

from gpuroom_core.placement.choice import offered_bytes
from gpuroom_core.placement.room import GpuCapacity, NodeCapacity
from gpuroom_core.wire.api import GpuView


class ProcessEntry(Struct, gc=False):
    user: str | None
    used_bytes: int | None
    started_at: float
    growth_bytes_per_s: float | None


class GpuEntry(Struct, gc=False):
    name: str | None
    partitioned: bool
    other_users: list[str | None]  # of its claims, and of the jobs to which a scheduler has given it
    used_bytes: int | None = None
    room_bytes: int | None = None  # what a new request can get; None if the GPU cannot be chosen
    utilization_ratio: float | None = None
    temperature_celsius: int | None = None
    power_watts: float | None = None
    processes: Sequence[ProcessEntry] = ()  # in the order of its view; a MIG parent has none of its own


class NodeEntry(Struct, gc=False):
    up: bool
    gpus: list[GpuEntry]


def entry_of_capacity(node: NodeCapacity, left: GpuCapacity, *, up: bool) -> GpuEntry:
    """`left` is the GPU as the waiting claims leave it. The readings of a node that is down are unknown."""
    gpu, device = left.gpu, left.gpu.device
    entry = GpuEntry(device.name, device.partitioned, [claim.user for claim in left.claims])
    entry.other_users += [allocation.job.user for allocation in gpu.allocations]
    if not up:  # A user must still see the GPUs on which their jobs last ran.
        entry.other_users += [process.identity.user for process in gpu.processes or ()]
        return entry
    entry.used_bytes, entry.room_bytes = gpu.used_bytes, offered_bytes(node, left)
    if vitals := gpu.vitals:
        entry.utilization_ratio, entry.power_watts = vitals.utilization_ratio, vitals.power_watts
        entry.temperature_celsius = vitals.temperature_celsius
    if gpu.processes and not device.partitioned:
        entry.processes = [
            ProcessEntry(
                process.identity.user,
                process.used_bytes,
                node.taken_at - process.age_s,
                process.growth.bytes_per_s if process.growth else None,
            )
            for process in gpu.processes
        ]
    return entry


def offered_room(gpu: GpuView) -> int | None:
    """A server of 512f7a3 does not send `offered_bytes`."""
    return None if gpu.unavailable or gpu.managed else gpu.room_left_bytes


def entry_of_view(gpu: GpuView) -> GpuEntry:
    return GpuEntry(
        gpu.name,
        gpu.partitioned,
        [claim.user for claim in gpu.claims] + [allocation.user for allocation in gpu.allocations],
        gpu.used_bytes,
        offered_room(gpu),
        gpu.utilization_ratio,
        gpu.temperature_celsius,
        gpu.power_watts,
        [
            ProcessEntry(each.user, each.used_bytes, each.started_at.timestamp(), each.growth_bytes_per_second)
            for each in (() if gpu.partitioned else gpu.processes)
        ],
    )
