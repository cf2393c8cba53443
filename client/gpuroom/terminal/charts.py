"""Memory plots for the terminal. They are plain text, so they work without colour and in a pipe."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

from gpuroom_core.tracking.shape import slice_curve
from gpuroom_core.units import format_bytes
from gpuroom_core.wire.report import Curve, Gaps

_BARS = " ▁▂▃▄▅▆▇█"
_RANGE_CELL = "▒"
_BACKGROUND_CELL = "·"
_AXIS_CHARS = 11
_BREAK = " ⋯ "


def sparkline(values: Sequence[float | None], top: float) -> str:
    """One character for each value. Zero is the lowest bar, and unknown is a blank."""
    return "".join(" " if value is None else _BARS[min(8, max(1, _eighths(value, top, 1)))] for value in values)


def plot(
    curve: Curve,
    top_bytes: int,
    labels: tuple[str, str],
    *,
    width: int = 80,
    height: int = 6,
    span_s: float | None = None,
    behind: Curve | None = None,
    gaps: Gaps = (),
) -> list[str]:
    """Solid up to each column's lowest value and shaded up to its highest, so no peak is lost. `behind` is dotted."""
    count = max(10, width - _AXIS_CHARS)
    columns = [
        _column(piece, other, top_bytes, height)
        for piece, other in zip(
            slice_curve(curve, count, span_s, gaps), slice_curve(behind or [], count, span_s, gaps), strict=True
        )
    ]
    return _framed(columns, "─" * count, top_bytes, labels)


def plot_apart(
    curves: Sequence[Curve], top_bytes: int, labels: tuple[str, str], *, width: int = 80, height: int = 6
) -> list[str]:
    """Curves side by side, on one time scale. The time between two of them is a narrow blank, however long it was."""
    spans_s = [max(curve[0][0], 1.0) if curve else 1.0 for curve in curves]
    spare = max(0, width - _AXIS_CHARS - len(curves) - len(_BREAK) * (len(curves) - 1))
    ends = [round(spare * before_s / sum(spans_s)) for before_s in accumulate(spans_s, initial=0.0)]
    counts = [1 + end - start for start, end in pairwise(ends)]
    pieces: list[tuple[int, int] | None] = []
    for curve, count in zip(curves, counts, strict=True):
        pieces += [None] * (len(_BREAK) if pieces else 0) + slice_curve(curve, count)
    axis = _BREAK.join("─" * count for count in counts)
    return _framed([_column(piece, None, top_bytes, height) for piece in pieces], axis, top_bytes, labels)


def _framed(columns: list[list[str]], axis: str, top_bytes: int, labels: tuple[str, str]) -> list[str]:
    count, height = len(columns), len(columns[0])
    marks = {height - 1: format_bytes(top_bytes)}
    rows = [
        f"{marks.get(row, ''):>{_AXIS_CHARS - 2}} {'┤' if row in marks else '│'}" + "".join(c[row] for c in columns)
        for row in reversed(range(height))
    ]
    start, end = labels
    rows.append(f"{'0':>{_AXIS_CHARS - 2}} └" + axis)
    rows.append(" " * _AXIS_CHARS + f"{start} " + end.rjust(count - len(start) - 1))
    return [row.rstrip() for row in rows]


def _column(piece: tuple[int, int] | None, behind: tuple[int, int] | None, top_bytes: int, height: int) -> list[str]:
    low, high = (_eighths(value, top_bytes, height) for value in piece or (0, 0))
    behind_high = _eighths(behind[1], top_bytes, height) if behind else 0
    cells = []
    for floor in range(0, 8 * height, 8):
        if high >= floor + 8 and low <= floor + 4:
            cells.append(_RANGE_CELL)
        elif high > floor:
            cells.append(_BARS[min(8, high - floor)])
        else:
            cells.append(_BACKGROUND_CELL if behind_high > floor + 2 else " ")
    return cells


def _eighths(value: float, top: float, height: int) -> int:
    return math.ceil(8 * height * value / top) if top > 0 else 0
