"""What the probe would have found in the demo's jobs that run out of memory. The lines and variables are invented.

The curves and the size of the largest holder are worked out from the job's simulated recording, so they agree with it.
"""

import math
from dataclasses import dataclass

from msgspec import structs

from gpuroom_core.units import MIB
from gpuroom_core.wire.failure import Failure, SourceLine
from gpuroom_core.wire.report import Curve, Ending
from gpuroom_core.wire.run_facts import AllocatorCurves, AllocatorRecording, Holder, Oom, RunFacts

_CONTEXT_BYTES = 400 * MIB  # which the driver counts and PyTorch does not
_ALLOCATED_RATIO = 0.96  # of what PyTorch has reserved
_FLOAT32_BYTES = 4
_STEADY_TURNOVER = 5000.0  # as after many steps


@dataclass(frozen=True)
class _ScriptedOom:
    location: SourceLine
    requested_mib: int
    culprit: Holder  # it gets all the allocated memory that the model and its activations leave
    parameters_mib: int
    activations_mib: int


_OOMS_BY_NODE = {
    "sim-slow-climb": _ScriptedOom(
        SourceLine("train_yolo.py", 84, "train_epoch", "predictions = model(images)"),
        requested_mib=96,
        culprit=Holder(
            "epoch_losses",
            "tensors",
            0,
            tensors=2700,
            container="list",
            dtype="float32",
            graphs=2700,
            grows_by="adding",
            grows_at=SourceLine("train_yolo.py", 91, text="epoch_losses.append(loss)"),
        ),
        parameters_mib=236,
        activations_mib=340,
    ),
    "sim-late-spike": _ScriptedOom(
        SourceLine("train_net.py", 132, "mask_loss", "probabilities = mask_logits.sigmoid()"),
        requested_mib=6730,
        culprit=Holder("mask_logits", "tensors", 0, tensors=1, shape=[0, 81, 56, 56], dtype="float32"),
        parameters_mib=244,
        activations_mib=7716,
    ),
    "sim-climb-or-burst": _ScriptedOom(
        SourceLine("train_alternate.py", 57, "rank_proposals", "best = overlaps.argsort(dim=1)"),
        requested_mib=16990,
        culprit=Holder("overlaps", "tensors", 0, tensors=1, shape=[0, 21888], dtype="float32"),
        parameters_mib=522,
        activations_mib=1218,
    ),
}


def simulated_facts(node: str, ending: Ending) -> RunFacts | None:
    """None for a job that did not run out of memory."""
    script, recording, total_bytes = _OOMS_BY_NODE.get(node), ending.recording, ending.device.total_bytes
    if not (script and recording and recording.last_minute and total_bytes):
        return None
    last_minute = _allocator_curves(recording.last_minute)
    used_bytes, reserved_bytes = recording.last_minute[-1][2], last_minute.reserved[-1][2]
    allocated_bytes = last_minute.allocated[-1][2]
    failure = Failure(
        "gpu_oom",
        "PyTorch",
        f"CUDA out of memory (simulated). Tried to allocate {script.requested_mib} MiB.",
        gpu=0,
        requested_bytes=script.requested_mib * MIB,
        total_bytes=total_bytes,
        free_bytes=max(0, total_bytes - used_bytes),
        own_bytes=used_bytes,
        others_bytes=0,
        unallocated_bytes=reserved_bytes - allocated_bytes,
        location=script.location,
    )
    oom = Oom(
        allocated_bytes,
        reserved_bytes,
        earlier_peak_bytes=max((high for ago_s, _, high in last_minute.allocated if ago_s > 5), default=None),
        turnover=_STEADY_TURNOVER,
        phase="forward",
        holders=_holders(script, allocated_bytes),
    )
    life = _allocator_curves(recording.life)
    peak_bytes = max(high for _, _, high in [*life.allocated, *last_minute.allocated])
    allocator = AllocatorRecording(ending.process.identity.pid, ending.device.label, peak_bytes, life, last_minute)
    return RunFacts(failure, oom, allocator, uncaught=True)


def _allocator_curves(used: Curve) -> AllocatorCurves:
    def scaled(ratio: float) -> Curve:
        return [
            (ago_s, int(ratio * max(0, low - _CONTEXT_BYTES)), int(ratio * max(0, high - _CONTEXT_BYTES)))
            for ago_s, low, high in used
        ]

    return AllocatorCurves(allocated=scaled(_ALLOCATED_RATIO), reserved=scaled(1))


def _holders(script: _ScriptedOom, allocated_bytes: int) -> list[Holder]:
    model = Holder("model", "parameters", script.parameters_mib * MIB, 222, shape=[1024, 512, 3, 3], dtype="float32")
    holders = [
        model,
        structs.replace(model, kind="gradients"),
        structs.replace(model, name="optimizer", kind="optimizer_state"),
        Holder("", "activations", script.activations_mib * MIB, estimated=True),
    ]
    rest_bytes = allocated_bytes - sum(holder.size_bytes for holder in holders)
    # In real time, the samples can miss a short spike.
    if rest_bytes > 0:
        culprit = structs.replace(script.culprit, size_bytes=rest_bytes)
        if culprit.graphs:
            culprit.graph_bytes = rest_bytes
        else:
            row = culprit.shape[1:]
            culprit.shape = [rest_bytes // (_FLOAT32_BYTES * math.prod(row)), *row]
        holders.append(culprit)
    return sorted(holders, key=lambda holder: -holder.size_bytes)
