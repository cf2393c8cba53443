"""Find a steady rise at the end of a recorded curve, whether it took seconds or days.

`trend.py` does this for a running process, where a false alarm costs more and so a rise must last for minutes.
"""

from collections.abc import Callable, Iterable
from itertools import pairwise
from statistics import median_low

from msgspec import Struct

from gpuroom_core.tracking.shape import slice_curve
from gpuroom_core.wire.report import Curve

_PARTS, _SLICES_PER_PART = 6, 6
_NEXT_WINDOW_RATIO = 0.85


class Climb(Struct):
    rise_bytes: int
    seen_s: float

    @property
    def bytes_per_s(self) -> float:
        return self.rise_bytes / self.seen_s


def find_climb(curves: Iterable[Curve], shortest_s: float, *, floors_only: bool = False) -> Climb | None:
    """The largest rise that goes on to the end of one of the curves, which show the same memory in different detail."""
    found = []
    for curve in curves:
        window_s = curve[0][0] if curve else 0
        # With fewer points than parts, the curve is too coarse for the window.
        while window_s >= shortest_s and sum(ago_s <= window_s for ago_s, _, _ in curve) >= _PARTS:
            found.append(_climb_of(_levels(curve, window_s, _PARTS, 0, min), window_s))
            if not floors_only:
                found.append(_climb_of(_levels(curve, window_s, _PARTS, 1, max), window_s))
            window_s *= _NEXT_WINDOW_RATIO
    return max(filter(None, found), key=lambda climb: climb.rise_bytes, default=None)


def find_stairs(curve: Curve, steps: int) -> Climb | None:
    """A floor that goes up in a few even steps over the whole curve, such as one step for each epoch."""
    if not curve or not curve[0][0]:
        return None
    return _climb_of(_levels(curve, curve[0][0], steps, 0, median_low), curve[0][0])


def _levels(curve: Curve, window_s: float, parts: int, edge: int, choose: Callable[[list[int]], int]) -> list[int]:
    values = [piece[edge] if piece else 0 for piece in slice_curve(curve, parts * _SLICES_PER_PART, window_s)]
    return [choose(values[start : start + _SLICES_PER_PART]) for start in range(0, len(values), _SLICES_PER_PART)]


def _climb_of(levels: list[int], window_s: float) -> Climb | None:
    rises = [later - earlier for earlier, later in pairwise(levels)]
    usual_bytes = median_low(rises)
    if usual_bytes <= 0 or min(rises) < usual_bytes / 3 or max(rises) > usual_bytes * 3:
        return None
    return Climb(round(sum(rises) * len(levels) / len(rises)), window_s)
