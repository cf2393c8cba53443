"""Measure what filled PyTorch's allocator before an OOM, from the probe's holders and curves."""

from msgspec import Struct

from gpuroom_core.tracking.climb import Climb, find_climb, find_stairs
from gpuroom_core.tracking.shape import slice_curve
from gpuroom_core.units import MIB
from gpuroom_core.wire.report import Curve
from gpuroom_core.wire.run_facts import MODEL_KINDS, AllocatorRecording, Holder, Oom, RunFacts

_SHORTEST_CLIMB_S = 2.5
# A first step frees a few tensors for each one that it keeps. More than this many means that steps have been completed.
_STEPS_TURNOVER = 6
# A container with fewer tensors, or a graph with fewer passes, is not enough to show that it grows with every step.
_MANY_ITEMS = 3
NOTABLE_RATIO = 0.04  # A smaller share of the GPU's memory is never the cause of an OOM.
_ROUNDING_BYTES = 2 * MIB  # by which PyTorch rounds a large request up


class InsideUsage(Struct):
    oom: Oom
    requested_bytes: int
    capacity_bytes: int  # the most that PyTorch could have had, with the GPU to itself
    bytes_by_kind: dict[str, int]
    has_done_steps: bool
    climb: Climb | None
    growing: Holder | None  # the main holder that has grown from step to step
    kept_bytes: int  # all that has been kept from step to step
    weights_copy: Holder | None  # a checkpoint that is being loaded beside the model

    @property
    def needed_bytes(self) -> int:
        return self.oom.allocated_bytes + self.requested_bytes

    @property
    def model_bytes(self) -> int:
        return sum(self.bytes_by_kind.get(kind, 0) for kind in MODEL_KINDS)

    @property
    def was_filled_at_once(self) -> bool:
        """Whether the memory rose too fast to leave a curve, with no steps and no autograd graphs to show a leak."""
        return not (self.has_done_steps or self.climb or (self.growing and self.growing.graphs))

    @property
    def cache_bytes(self) -> int:
        return max(0, self.oom.reserved_bytes - self.oom.allocated_bytes)


def measure_inside_usage(facts: RunFacts) -> InsideUsage | None:
    oom, failure, recording = facts.oom, facts.failure, facts.allocator
    if not (oom and recording and failure and failure.total_bytes):
        return None
    context_bytes = max(0, (failure.own_bytes or 0) - oom.reserved_bytes)
    capacity_bytes = max(1, min(failure.limit_bytes or failure.total_bytes, failure.total_bytes - context_bytes))
    notable_bytes, has_done_steps = capacity_bytes * NOTABLE_RATIO, oom.turnover >= _STEPS_TURNOVER
    climb = _find_own_climb(recording, notable_bytes)
    stairs = next(filter(None, (_find_stairs(recording, steps, notable_bytes) for steps in (5, 4, 3))), None)
    level_bytes = 0 if climb or stairs else _lasting_floor_bytes(recording)
    weights_copy = None if has_done_steps else _find_copy_of_weights(oom, notable_bytes)
    growing = [
        holder
        for holder in oom.holders
        if holder.size_bytes > level_bytes + notable_bytes
        and holder is not weights_copy
        and (
            _can_grow(holder, has_risen=bool(climb or stairs), has_done_steps=has_done_steps)
            or (has_done_steps and _is_being_extended(holder, failure.requested_bytes or 0))
        )
    ]
    # A list that was filled once, such as a data set, can be larger than the leak. The leak is as large as the rise.
    growing.sort(key=lambda holder: abs(holder.size_bytes - climb.rise_bytes) if climb else not holder.graph_bytes)
    bytes_by_kind = _add_up_kinds(oom, growing)
    # Loading a model also makes memory rise steadily, but it frees almost nothing.
    model_bytes = sum(bytes_by_kind.get(kind, 0) for kind in MODEL_KINDS)
    is_loading = (
        oom.turnover < 1.5 or weights_copy or (climb and not has_done_steps and model_bytes > climb.rise_bytes / 2)
    )
    if is_loading and not growing:
        climb = None
    climb = climb or (stairs if growing else None)
    kept_bytes = max(sum(each.size_bytes for each in growing), climb.rise_bytes if climb else 0)
    return InsideUsage(
        oom,
        failure.requested_bytes or 0,
        capacity_bytes,
        bytes_by_kind,
        has_done_steps,
        climb,
        growing[0] if growing else None,
        min(kept_bytes, oom.allocated_bytes),
        weights_copy,
    )


def _find_own_climb(recording: AllocatorRecording, notable_bytes: float) -> Climb | None:
    climb = find_climb([recording.life.allocated, recording.last_minute.allocated], _SHORTEST_CLIMB_S, floors_only=True)
    return climb if climb and climb.rise_bytes > notable_bytes else None


def _find_stairs(recording: AllocatorRecording, steps: int, notable_bytes: float) -> Climb | None:
    stairs = find_stairs(_whole_life(recording), steps)
    return stairs if stairs and stairs.rise_bytes > notable_bytes and stairs.seen_s >= _SHORTEST_CLIMB_S else None


def _whole_life(recording: AllocatorRecording) -> Curve:
    life, last_minute = recording.life.allocated, recording.last_minute.allocated
    return last_minute if life and last_minute and last_minute[0][0] >= life[0][0] - 1 else life


def _lasting_floor_bytes(recording: AllocatorRecording) -> int:
    """What the job has held through the last third of its life. A holder of that size was not growing."""
    curve = _whole_life(recording)
    if not curve or curve[0][0] < _SHORTEST_CLIMB_S:
        return 0
    return min((piece[0] for piece in slice_curve(curve, 30, curve[0][0] / 3) if piece), default=0)


def _can_grow(holder: Holder, *, has_risen: bool, has_done_steps: bool) -> bool:
    """A rising curve shows a leak. If a loop is too fast to leave a curve, its source must show the leak."""
    if holder.kind in MODEL_KINDS:  # such as one model for each fold of a cross-validation
        return holder.grows_by == "adding" and has_risen and has_done_steps
    if holder.kind != "tensors":
        return False
    many_tensors, many_passes = holder.tensors >= _MANY_ITEMS, holder.passes >= _MANY_ITEMS
    if has_risen:
        return holder.grows_by is not None or (has_done_steps and (many_tensors or many_passes))
    if holder.grows_by == "adding":
        return many_tensors or many_passes or (holder.container is None and has_done_steps)
    if holder.grows_by is not None:
        return many_passes
    return holder.tensors >= 10 * _MANY_ITEMS and has_done_steps


def _find_copy_of_weights(oom: Oom, notable_bytes: float) -> Holder | None:
    """Plain tensors that have the shape of the model's parameters, and are no larger than those."""
    models = [holder for holder in oom.holders if holder.kind == "parameters"]
    plain = [
        each for each in oom.holders if each.kind == "tensors" and not each.graphs and each.size_bytes > notable_bytes
    ]
    return next(
        (
            each
            for each in plain
            for model in models
            if each.shape == model.shape and each.size_bytes <= model.size_bytes
        ),
        None,
    )


def _is_being_extended(holder: Holder, requested_bytes: int) -> bool:
    """Whether the refused request was for a slightly longer copy of this tensor, as `torch.cat` makes in a loop."""
    is_single = holder.kind == "tensors" and holder.tensors == 1 and not holder.graph_bytes
    return is_single and holder.size_bytes + _ROUNDING_BYTES < requested_bytes < 1.25 * holder.size_bytes


def _add_up_kinds(oom: Oom, growing: list[Holder]) -> dict[str, int]:
    totals: dict[str, int] = {}
    for holder in oom.holders:
        # What a graph has saved belongs to the current step, unless that graph is kept.
        saved_bytes = 0 if holder in growing else holder.graph_bytes
        kind = "kept" if holder in growing else holder.kind
        totals["activations"] = totals.get("activations", 0) + saved_bytes
        totals[kind] = totals.get(kind, 0) + holder.size_bytes - saved_bytes
    return {kind: size for kind, size in sorted(totals.items(), key=lambda item: -item[1]) if size}
