"""Build API bodies from readings, capacities and claims, for the server and for commands that run without one."""

from collections.abc import Sequence

from gpuroom_core.alerts.near_oom import soonest_oom_s
from gpuroom_core.placement.choice import offered_bytes
from gpuroom_core.placement.claims import RENEWALS_PER_TTL, WAITING_TTL_S
from gpuroom_core.placement.request_words import describe_request
from gpuroom_core.placement.room import GpuCapacity, HeldBack, NodeCapacity
from gpuroom_core.short_commands import short_command
from gpuroom_core.wire.api import (
    ClaimView,
    GpuAllocation,
    GpuClaim,
    GpuView,
    Grant,
    HeldBackRoom,
    ProcessView,
    to_datetime,
)
from gpuroom_core.wire.claim import Claim
from gpuroom_core.wire.faults import code_of, sentence_of
from gpuroom_core.wire.report import Device, Process


def process_view(
    node: str,
    device: Device,
    process: Process,
    at: float,
    *,
    simulated: bool,
    ended: bool = False,
    claim_id: str | None = None,
) -> ProcessView:
    identity, growth = process.identity, process.growth
    return ProcessView(
        id=process.id,
        pid=identity.pid,
        user=identity.user,
        user_is_uncertain=identity.user_is_uncertain,
        name=identity.name,
        command=identity.command,
        container=identity.container,
        namespace=identity.namespace,
        pod=identity.pod,
        slurm_job=identity.slurm_job,
        slurm_alias=identity.slurm_alias,
        account=identity.slurm_account,
        local_rank=identity.local_rank,
        short_command=short_command(identity),
        claim_id=claim_id or identity.claim_id,
        node=node,
        gpu=device.index,
        gpu_label=device.label,
        uuid=device.known_uuid,
        used_bytes=process.used_bytes,
        peak_bytes=process.peak_bytes,
        started_at=to_datetime(max(0.0, at - process.age_s)),
        ended_at=to_datetime(at) if ended else None,
        idle_seconds=process.idle_s,
        growth_bytes_per_second=growth.bytes_per_s if growth else None,
        oom_in_seconds=growth.oom_in_s if growth and not ended else None,
        simulated=simulated,
    )


def gpu_view(node: NodeCapacity, capacity: GpuCapacity, held_back: Sequence[HeldBack] = ()) -> GpuView:
    """The GPUs of a stale node keep their identity, but their readings are unknown."""
    gpu, device, stale = capacity.gpu, capacity.gpu.device, node.unavailable is not None
    matches, processes = capacity.matches or {}, gpu.processes or ()
    unavailable = node.unavailable or capacity.unavailable
    view = GpuView(
        node=node.node,
        index=device.index,
        label=device.label,
        uuid=device.known_uuid,
        name=device.name,
        healthy=not gpu.fault and not stale,
        stale=stale,
        simulated=node.simulated,
        unified_memory=device.unified,
        mig_index=device.mig_index,
        partitioned=device.partitioned,
        nvlink_group=device.nvlink_group,
        unavailable=sentence_of(unavailable),
        unavailable_code=code_of(unavailable),
        fault_code=None if stale else gpu.fault_code,
        total_bytes=device.total_bytes,
        reserved_bytes=device.reserved_bytes,
        claimed_bytes=capacity.claimed_bytes,
        processes_known=gpu.processes is not None and not stale,
        vendor=device.vendor or "NVIDIA",
        exporter=node.exporter,
        managed=node.managed,
    )
    for claim in capacity.claims:
        sizes = [process.used_bytes for process in processes if matches.get(process.id) == claim.id]
        used_bytes = sum(filter(None, sizes)) if view.processes_known and None not in sizes else None
        view.claims.append(GpuClaim(claim.id, claim.user, claim.held_bytes[device.uuid], used_bytes))
    if stale:
        return view
    view.used_bytes, view.room_bytes = gpu.used_bytes, capacity.room_bytes
    view.peak_bytes = None if node.exporter else gpu.peak_bytes  # An exporter takes about two readings in a minute.
    view.held_back = [
        HeldBackRoom(share.claim.id, share.claim.user, describe_request(share.claim.request), share.held_bytes)
        for share in held_back
    ]
    if (offered := offered_bytes(node, capacity)) is not None:
        view.offered_bytes = max(0, offered - sum(share.held_bytes for share in held_back))
    for allocation in gpu.allocations:
        job = allocation.job
        view.allocations.append(
            GpuAllocation(job.id, job.slurm_job, job.namespace, job.pod, job.user, allocation.idle_s)
        )
    view.unlisted_bytes, view.oom_in_seconds = gpu.unlisted_bytes, soonest_oom_s(gpu)
    if vitals := gpu.vitals:
        view.utilization_ratio, view.power_watts = vitals.utilization_ratio, vitals.power_watts
        view.temperature_celsius = vitals.temperature_celsius
    view.processes = [
        process_view(
            node.node, device, process, node.taken_at, simulated=node.simulated, claim_id=matches.get(process.id)
        )
        for process in processes
    ]
    return view


def visible_devices(gpus: list[GpuView]) -> str:
    """Use indices, because UUIDs crash several launchers. A MIG instance can be named only by its UUID."""
    return ",".join(str(gpu.index) if gpu.mig_index is None else gpu.uuid or "" for gpu in gpus)


def claim_view(claim: Claim) -> ClaimView:
    return ClaimView(
        id=claim.id,
        state="waiting" if claim.waiting else "held",
        user=claim.user,
        request=describe_request(claim.request),
        node=claim.node or claim.request.node,
        uuids=list(claim.held_bytes),
        claimed_bytes=sum(claim.held_bytes.values()),
        created_at=to_datetime(claim.created_at),
        expires_at=to_datetime(claim.expires_at),
    )


def grant_view(claim: Claim, node: NodeCapacity | None, now: float, reasons: list[str]) -> Grant:
    """Without a `node`, a held claim is shown with no GPUs."""
    expires_at = to_datetime(claim.expires_at)
    if claim.waiting:
        again_s = round(max(1.0, claim.expires_at - WAITING_TTL_S - now), 1)
        return Grant(
            claim.id, "waiting", expires_at, None, [], None, reasons, [], again_s, held_back_uuids=[*claim.reserved]
        )
    gpus = [gpu_view(node, each) for each in node.gpus if each.gpu.device.uuid in claim.held_bytes] if node else []
    again_s = round((claim.expires_at - now) / RENEWALS_PER_TTL, 2)
    return Grant(claim.id, "held", expires_at, claim.node, gpus, visible_devices(gpus), reasons, [], again_s)
