"""Classify the shape of a memory curve, such as a steady rise, a spike, swings or a constant level."""

from itertools import groupby, pairwise
from typing import Literal

from gpuroom_core.units import MIB
from gpuroom_core.wire.report import Curve, Gaps

Shape = Literal["idle", "flat", "warmup", "steps", "climb", "spike", "swings", "sequence"]
SHAPE_WORDS: dict[Shape, str] = {
    "idle": "next to nothing held",
    "flat": "level in all readings",
    "warmup": "a rise at the start, then level",
    "steps": "level stretches with steps between them",
    "climb": "a rise that goes on to the end",
    "spike": "level, then a burst",
    "swings": "up and down throughout",
    "sequence": "several jobs, one after another",
}
_SLICES = 60
_PARTS = 6


def slice_curve(curve: Curve, count: int, span_s: float | None = None, gaps: Gaps = ()) -> list[tuple[int, int] | None]:
    """The lowest and highest value in each of `count` equal slices of the last `span_s`.

    Slices before the start of the curve, or within a gap, are None. Each value applies until the next point, because a
    curve omits repeated values.
    """
    slices: list[tuple[int, int] | None] = [None] * count
    if not curve:
        return slices
    span_s = span_s or curve[0][0] or 1.0
    places = [min(count - 1, int((span_s - ago_s) / span_s * count // 1)) for ago_s, _, _ in curve]
    for (_, low, high), (place, following) in zip(curve, pairwise([*places, count]), strict=True):
        for index in range(max(0, place), max(place + 1, following)):
            old = slices[index]
            slices[index] = (min(low, old[0]), max(high, old[1])) if old else (low, high)
    for from_ago_s, to_ago_s in gaps:
        first, last = (int((span_s - ago_s) / span_s * count // 1) for ago_s in (from_ago_s, to_ago_s))
        for index in range(max(0, first + 1), min(count, last)):
            slices[index] = None
    return slices


def shape_of(curve: Curve, total_bytes: int | None, gaps: Gaps = ()) -> Shape | None:
    """None if the curve is too short to have a shape."""
    slices = [piece for piece in slice_curve(curve, _SLICES, gaps=gaps) if piece]
    if len(curve) < 2 or not slices:
        return None
    peak_bytes = max(high for _, high in slices)
    if peak_bytes < max(100 * MIB, (total_bytes or 0) // 50):
        return "idle"
    # Find the periods in which a job runs. The empty time before and after does not affect the shape.
    empty_bytes = empty_below_bytes(peak_bytes)
    runs = [list(run) for held, run in groupby(slices, key=lambda piece: piece[0] > empty_bytes) if held]
    if sum(len(run) > 1 for run in runs) > 1:
        return "sequence"
    run = max(runs, key=len, default=[])
    if len(run) < _PARTS:
        held_slices = sum(high > empty_bytes for _, high in slices)
        return "swings" if held_slices > _SLICES / 2 else "spike" if held_slices <= 3 else "steps"
    return _shape_of_job(run, peak_bytes)


def empty_below_bytes(peak_bytes: int) -> int:
    """Up to this much memory is in use between jobs, such as by a desktop."""
    return min(peak_bytes // 10, 1024 * MIB)


def _shape_of_job(slices: list[tuple[int, int]], peak_bytes: int) -> Shape:
    notable_bytes = peak_bytes / 20
    lows, highs = [low for low, _ in slices], [high for _, high in slices]
    parts = [slice(len(slices) * part // _PARTS, len(slices) * (part + 1) // _PARTS) for part in range(_PARTS)]
    part_highs = [max(highs[part]) for part in parts]
    if _climbs(part_highs, notable_bytes) or _climbs([min(lows[part]) for part in parts], notable_bytes):
        return "climb"
    usual_peak_bytes = sorted(highs)[-1 - max(1, len(highs) // 20)]
    if max(part_highs[1:]) - usual_peak_bytes > 2 * notable_bytes:
        return "spike"
    falls = [high - min(low, later) > 2 * notable_bytes for (low, high), later in zip(slices, lows[1:], strict=False)]
    if sum(any(falls[part]) for part in parts) > _PARTS / 2:
        return "swings"
    second_half = highs[len(highs) // 2 :]
    if max(second_half) - min(second_half) > notable_bytes:
        return "steps"
    rise_bytes = second_half[0] - highs[0]
    return "warmup" if rise_bytes > notable_bytes else "steps" if rise_bytes < -notable_bytes else "flat"


def _climbs(levels: list[int], notable_bytes: float) -> bool:
    """Ignore the first part, because every job's memory rises as it starts."""
    rises = [later - earlier for earlier, later in pairwise(levels[1:])]
    total = sum(rises)
    rising = [rise > total / 12 for rise in rises]
    return total > notable_bytes and sum(rising) >= 3 and -total / 12 < min(rises) and max(rises) < 0.6 * total
