"""How much of a GPU a new job can expect to have.

room = total − driver reserve − expected peaks − unlisted − growth over the horizon − claims − margin
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from gpuroom_core.placement.claims import match_processes
from gpuroom_core.process_names import name_process
from gpuroom_core.text import some_of
from gpuroom_core.units import GIB, HOUR_S, MIB, format_bytes, rounded_down
from gpuroom_core.wire.claim import Claim
from gpuroom_core.wire.faults import Fault
from gpuroom_core.wire.report import Gpu, Growth, Process, Reading

HORIZON_S = HOUR_S
WHOLE_NODE = "*"
# More unlisted memory than this counts as a job. Old drivers report their reserve, a few hundred MiB, as used.
_UNLISTED_JOB_BYTES = GIB


class HeldBack(Struct, gc=False):
    """The part of one GPU's room that a waiting claim keeps from later requests."""

    claim: Claim
    held_bytes: int
    fits_now: bool  # the claim will be granted when it next asks


class GpuCapacity(Struct, gc=False):
    """One GPU as placement sees it."""

    gpu: Gpu
    room_bytes: int | None = None
    held_bytes: int = 0  # by jobs at their expected peaks, claims included
    unclaimed_bytes: int = 0  # the part of `held_bytes` that no claim covers
    claimed_bytes: int = 0
    busy: bool = False
    busy_unclaimed: bool = False  # with a job that has no claim
    unavailable: Fault | None = None  # why it cannot be chosen, even if it has room
    claims: tuple[Claim, ...] = ()
    matches: dict[str, str] | None = None
    jobs_bytes: tuple[int, ...] = ()  # `held_bytes`, divided into the parts that can end separately
    held_back: tuple[HeldBack, ...] = ()  # only in the capacity that a `Queue` leaves
    mps_server: Process | None = None

    @property
    def is_given_but_empty(self) -> bool:
        """A scheduler has given it to a job, and no job is on it."""
        return bool(self.gpu.allocations) and not (self.busy_unclaimed or self.claims)


class NodeCapacity(Struct, gc=False):
    """One node as placement sees it."""

    node: str
    gpus: list[GpuCapacity]
    unavailable: Fault | None = None
    managed: bool = False
    simulated: bool = False
    # A summary of the available GPUs, so that most nodes of a large cluster can be skipped cheaply.
    rooms_bytes: list[int] = []  # in ascending order
    idle_gpus: int = 0
    last_index: int = 0
    taken_at: float = 0.0  # the time of the reading
    exporter: str | None = None


def format_room(room_bytes: int | None) -> str:
    """Rounded down, so that a request for the room that is shown fits."""
    return format_bytes(room_bytes and rounded_down(room_bytes))


def margin_bytes(usable_bytes: int) -> int:
    """Sampling can miss peaks and allocators round up, so some memory is always left unplanned."""
    return max(256 * MIB, usable_bytes // 100)


def node_capacity(
    node: str,
    reading: Reading,
    claims: Sequence[Claim],
    drains: Mapping[str, str],
    *,
    taken_at: float = 0.0,
    simulated: bool = False,
) -> NodeCapacity:
    by_uuid: dict[str, tuple[Claim, ...]] = {}
    for claim in claims:
        for uuid in claim.held_bytes:
            by_uuid[uuid] = (*by_uuid.get(uuid, ()), claim)
    gpus = [_gpu_capacity(gpu, by_uuid.get(gpu.device.uuid, ()), drains) for gpu in reading.gpus]
    unavailable = None if gpus else _why_no_gpus(reading)
    usable = [capacity for capacity in gpus if not capacity.unavailable]
    rooms_bytes, idle_gpus = (
        sorted(capacity.room_bytes or 0 for capacity in usable),
        sum(not capacity.busy for capacity in usable),
    )
    last_index = max([capacity.gpu.device.index for capacity in usable], default=0)
    return NodeCapacity(
        node,
        gpus,
        unavailable,
        reading.managed,
        simulated,
        rooms_bytes,
        idle_gpus,
        last_index,
        taken_at,
        reading.exporter,
    )


def _why_no_gpus(reading: Reading) -> Fault:
    if reading.driver_fault:
        return Fault("driver_fault", (reading.driver_fault,))
    return Fault("missing_reading", (reading.driver_gaps[-1],)) if reading.driver_gaps else Fault("no_gpus")


def drain_reason(gpu: Gpu, drains: Mapping[str, str]) -> str | None:
    return drains.get(gpu.device.uuid, drains.get(WHOLE_NODE))


def _gpu_capacity(gpu: Gpu, claims: tuple[Claim, ...], drains: Mapping[str, str]) -> GpuCapacity:
    uuid, usable_bytes = gpu.device.uuid, gpu.device.usable_bytes
    capacity, peaks_by_claim = GpuCapacity(gpu, claims=claims), {}
    for claim in claims:
        capacity.claimed_bytes += claim.held_bytes[uuid]
        peaks_by_claim[claim.id] = 0
    if usable_bytes is not None and gpu.used_bytes is not None:
        matches = capacity.matches = match_processes(gpu, claims) if claims else {}
        unlisted_bytes = (gpu.unlisted_peak_bytes or 0) + _growth_bytes(gpu.unlisted_growth)
        jobs_bytes = [unlisted_bytes]
        for process in gpu.processes or ():
            expected_bytes = max(process.expected_peak_bytes or 0, process.used_bytes or 0)
            expected_bytes += _growth_bytes(process.growth)
            if process.mps_server:
                capacity.mps_server = process
            if process.id in matches:
                peaks_by_claim[matches[process.id]] += expected_bytes
            else:
                jobs_bytes.append(expected_bytes)
                capacity.busy_unclaimed |= process.is_job
        capacity.unclaimed_bytes = sum(jobs_bytes)
        for claim in claims:
            jobs_bytes.append(max(claim.held_bytes[uuid], peaks_by_claim[claim.id]))
        jobs_bytes[0] += max(0, gpu.used_bytes - sum(jobs_bytes))
        capacity.held_bytes, capacity.jobs_bytes = sum(jobs_bytes), tuple(jobs_bytes)
        capacity.room_bytes = max(0, usable_bytes - capacity.held_bytes - margin_bytes(usable_bytes))
        capacity.busy_unclaimed |= _has_unlisted_job(gpu, unlisted_bytes) or _is_given_to_unseen_job(gpu)
        capacity.busy = capacity.busy_unclaimed or bool(claims)
    capacity.unavailable = _unavailable_reason(capacity, drain_reason(gpu, drains))
    if capacity.unavailable and capacity.room_bytes is not None:
        capacity.room_bytes = 0
    return capacity


def _has_unlisted_job(gpu: Gpu, unlisted_bytes: int) -> bool:
    is_working = bool(gpu.vitals and (gpu.vitals.utilization_ratio or 0) > 0.2)
    # Where the operating system uses the same memory, unlisted memory is normal, and only work shows a job.
    is_system_memory = gpu.device.unified or gpu.device.is_numa_node
    if unlisted_bytes > _UNLISTED_JOB_BYTES and (is_working or not is_system_memory):
        return True
    return gpu.processes is None and is_working


def _is_given_to_unseen_job(gpu: Gpu) -> bool:
    """Without a process list, nothing shows that a job which was given this GPU is not just starting to use it."""
    return gpu.processes is None and bool(gpu.allocations)


def _growth_bytes(growth: Growth | None) -> int:
    """Extrapolate a rise for at most twice as long as it has lasted."""
    return round(growth.bytes_per_s * min(HORIZON_S, 2 * growth.seen_s)) if growth else 0


def _unavailable_reason(capacity: GpuCapacity, drained: str | None) -> Fault | None:
    gpu = capacity.gpu
    mode = gpu.vitals.compute_mode if gpu.vitals else None
    if drained is not None:
        return Fault("drained", (f" ({drained})" if drained else "",))
    if gpu.fault:
        return Fault("unhealthy", (gpu.fault,))
    if gpu.device.partitioned:
        return Fault("partitioned")
    if capacity.room_bytes is None:
        return Fault("memory_unknown")
    if mode == "prohibited":
        return Fault("compute_prohibited")
    # With MPS, the exclusive process is the server, and jobs share the GPU as its clients.
    if mode == "exclusive_process" and capacity.busy and not capacity.mps_server:
        return Fault("exclusive_process")
    if capacity.claims and any(claim.request.policy == "exclusive" for claim in capacity.claims):
        return Fault("claimed_exclusively", (capacity.claims[0].user or "someone",))
    return None


def name_largest_job(capacity: GpuCapacity) -> str:
    """Its process if the driver lists one, and otherwise its claim."""
    uuid, matches = capacity.gpu.device.uuid, capacity.matches or {}
    claimed_bytes = {claim.id: claim.held_bytes[uuid] for claim in capacity.claims}
    jobs = [
        (
            max(process.used_bytes or 0, claimed_bytes.get(matches.get(process.id, ""), 0)),
            name_process(process.identity),
        )
        for process in capacity.gpu.processes or ()
        if process.is_job
    ]
    jobs += [
        (claimed_bytes[claim.id], f"the job of {claim.user or 'someone'} with the claim {claim.id}")
        for claim in capacity.claims
        if claim.id not in matches.values()
    ]
    return max(jobs)[1] if jobs else "memory that belongs to no listed job"


def describe_use(capacity: GpuCapacity, exporter: str | None) -> str:
    """What takes up the GPU, for a reason line."""
    gpu, parts = capacity.gpu, []
    processes = sorted(gpu.processes or (), key=lambda process: -(process.expected_peak_bytes or 0))
    for process in processes[:2]:
        text = f"{name_process(process.identity)} holds {format_bytes(process.used_bytes)}"
        if (process.expected_peak_bytes or 0) > 1.05 * (process.used_bytes or 0):
            text += f" and peaks at {format_bytes(process.expected_peak_bytes)}"
        parts.append(text + (" and is growing" if process.growth else ""))
    if len(processes) > 2:
        parts.append(f"{len(processes) - 2} more")
    if capacity.is_given_but_empty or (gpu.processes is None and gpu.allocations):
        parts.append(f"given to {some_of([allocation.job.title for allocation in gpu.allocations], 2)}")
    if exporter:
        parts.append(f"up to {format_bytes(gpu.unlisted_peak_bytes)} was seen in use; processes and peaks are unknown")
    elif (gpu.unlisted_peak_bytes or 0) > 256 * MIB:
        parts.append(
            f"up to {format_bytes(gpu.unlisted_peak_bytes)} belongs to no listed process "
            "(a job that the agent cannot see, or pages that the system has kept)"
        )
    if capacity.claims:
        users = ", ".join(sorted({claim.user or "someone" for claim in capacity.claims}))
        parts.append(f"{format_bytes(capacity.claimed_bytes)} is claimed by {users}")
    return "; ".join(parts) or "idle"
