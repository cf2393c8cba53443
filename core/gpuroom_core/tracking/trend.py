"""Detect a steady rise in memory, and distinguish it from warm-up, plateaus and swings.

History is kept at several scales. Each scale is a row of buckets, twice as wide as those of the previous scale. Every
few buckets, the row is split into six blocks. Memory is rising if the blocks' floors (minimums) or peaks go up evenly,
to a level that it has not repeatedly reached and left before. This check runs rarely, so `observe` and `growth` are
cheap.
"""

from collections.abc import Callable
from operator import mul

from msgspec import Struct

from gpuroom_core.units import MIB, MINUTE_S
from gpuroom_core.wire.report import Growth

# A forecast is trusted for this many times the observed length of the rise.
REACH = 2.0

_FINEST_STEP_S = 10
_SCALES = 12
_BLOCKS = 6
# Buckets per block. Across the scales, these give windows of 3, 4, 5, 6, 8, 10 minutes and so on, up to 7 days.
_BLOCK_WIDTHS = (5, 4, 3)
_BUCKETS = _BLOCKS * max(_BLOCK_WIDTHS)
_THIRD = 2 * min(_BLOCK_WIDTHS)  # a third of the shortest window, in buckets
_FIRST, _MIDDLE, _LAST = slice(-3 * _THIRD, -2 * _THIRD), slice(-2 * _THIRD, -_THIRD), slice(-_THIRD, None)
_MIN_RISE_BYTES = 32 * MIB
# A caching allocator grows in steps that are minutes apart, which must not count as a rise. So only windows at least
# this long may have one flat block, as between two epochs.
_STRICT_BELOW_S = 15 * MINUTE_S


class Rise(Struct):
    bytes_per_s: float
    window_s: float
    found_at: float
    level_bytes: float  # the rising peak or floor at `found_at`, which the forecast compares with the limit


class Scale(Struct):
    """The floors and peaks of the latest buckets of one width, and the bucket that is filling."""

    step_s: int
    slot: int  # the filling bucket's number
    low: int | None = None
    high: int = 0
    lows: list[int] = []
    highs: list[int] = []
    rise: Rise | None = None
    look_at_slot: int = 0


class Trend(Struct):
    """One process's history, in bounded memory. It is saved with the tracker, so it holds only plain values."""

    since: float = 0.0
    closes_at: float | None = None
    low: int = 0
    high: int = 0
    scales: list[Scale] = []
    rising: bool = False

    def observe(self, at: float, low_bytes: int, high_bytes: int) -> None:
        if self.closes_at is None:
            self.since = at
        elif at < self.closes_at:
            if low_bytes < self.low:
                self.low = low_bytes
            if high_bytes > self.high:
                self.high = high_bytes
            return
        else:
            self._close_bucket(at)
        self.low, self.high = low_bytes, high_bytes
        self.closes_at = at + _FINEST_STEP_S - (at - self.since) % _FINEST_STEP_S

    def growth(self, now: float, limit_bytes: int) -> Growth | None:
        """`limit_bytes` is the size at which this process would fill the GPU."""
        if not self.rising:
            return None
        best = None
        for scale in self.scales:
            rise = scale.rise
            if rise is None or now - rise.found_at > rise.window_s / 3:
                continue
            # Extrapolate at most one block past the fit.
            level_bytes = rise.level_bytes + rise.bytes_per_s * min(now - rise.found_at, rise.window_s / _BLOCKS)
            oom_in_s = min(max(0.0, limit_bytes - level_bytes) / rise.bytes_per_s, 1e9)
            growth = Growth(rise.bytes_per_s, rise.window_s, round(oom_in_s, 1))
            # Prefer the longest window, which is the most accurate, unless only a shorter one predicts an OOM soon.
            if best is None or within_reach(growth) or not within_reach(best):
                best = growth
        self.rising = best is not None
        return best

    def _close_bucket(self, at: float) -> None:
        age_s, low, high = int(at - self.since), self.low, self.high
        for scale in self.scales:
            if scale.low is not None:
                low = low if low < scale.low else scale.low
                high = high if high > scale.high else scale.high
            slot = age_s // scale.step_s
            count = slot - scale.slot
            if count <= 0:
                scale.low, scale.high = low, high
                return
            scale.slot, scale.low = slot, None
            if count <= 2:
                scale.lows.append(low)
                scale.highs.append(high)
                if count == 2:
                    scale.lows.append(low)
                    scale.highs.append(high)
                if slot >= scale.look_at_slot:
                    scale.look_at_slot = slot + self._check_for_rise(at, scale)
            elif scale.lows:
                # Two or more buckets have no reading: this scale is too fine for the samples, or there was an outage.
                scale.lows, scale.highs = [], []
        if len(self.scales) < _SCALES:
            step_s = _FINEST_STEP_S << len(self.scales)
            self.scales.append(Scale(step_s, age_s // step_s, low, high))

    def _check_for_rise(self, at: float, scale: Scale) -> int:
        """Check this scale for a rise. Returns the number of buckets until the next check."""
        lows, highs = scale.lows, scale.highs
        if len(lows) < 3 * _THIRD:
            return 3 * _THIRD - len(lows)
        del lows[:-_BUCKETS], highs[:-_BUCKETS]
        if scale.rise and max(highs[-3:]) < scale.rise.level_bytes - scale.rise.bytes_per_s * scale.rise.window_s:
            scale.rise = None
        # Usually nothing rises. Comparing the thirds of a window shows that more cheaply than comparing blocks.
        middle_peak, middle_floor = max(highs[_MIDDLE]), min(lows[_MIDDLE])
        peaks, floors = max(highs[_LAST]) > middle_peak, min(lows[_LAST]) > middle_floor
        if not (peaks or floors):
            return _THIRD
        peaks, floors = peaks and middle_peak > max(highs[_FIRST]), floors and middle_floor > min(lows[_FIRST])
        if not (peaks or floors):
            return _THIRD // 2
        for width in _BLOCK_WIDTHS:
            if len(lows) < width * _BLOCKS:
                continue
            flat_blocks_allowed = int(width * _BLOCKS * scale.step_s >= _STRICT_BELOW_S)
            peaks_rise = peaks and _rises_evenly(highs, width, max, flat_blocks_allowed)
            if peaks_rise or (floors and _rises_evenly(lows, width, min, flat_blocks_allowed)):
                if rise := self._fit_rise(at, scale, width, peaks_rise):
                    scale.rise, self.rising = rise, True
                return _THIRD // 2
        return 2

    def _fit_rise(self, at: float, scale: Scale, width: int, peaks_rise: bool) -> Rise | None:
        index, count = (scale.step_s // _FINEST_STEP_S).bit_length() - 1, width * _BLOCKS
        lows, highs = scale.lows[-count:], scale.highs[-count:]
        peak_slope = _slope(highs, width, max)
        slope = peak_slope if peaks_rise else _slope(lows, width, min)
        if slope <= 0:
            return None
        # If the floor rises while the peaks stay flat, forecast when the floor reaches the limit.
        under_peaks = peak_slope < slope / 2
        edge, rise_bytes = lows if under_peaks else highs, slope * count
        floor_bytes, peak_bytes = min(lows[-width:]), max(highs[-width:])
        if under_peaks and not self._floor_is_new(index, floor_bytes, peak_bytes, rise_bytes):
            return None
        if not under_peaks and self._is_repeated_swing(index, count, peak_bytes, rise_bytes):
            return None
        level_bytes = max(edge[-ago] + slope * (ago - 1) for ago in range(1, count // 3 + 1))
        return Rise(slope / scale.step_s, count * scale.step_s, at, level_bytes)

    def _is_repeated_swing(self, index: int, count: int, peak_bytes: int, rise_bytes: float) -> bool:
        """Whether memory reached this peak and fell back twice before the window. If so, this is a swing."""
        reached_bytes, fallen_bytes = peak_bytes - rise_bytes / 4, peak_bytes - rise_bytes / 2
        for wider in self.scales[index + 2 : index + 7 : 2]:
            earlier = len(wider.lows) - count * self.scales[index].step_s // wider.step_s
            if earlier <= 0 or max(wider.highs[:earlier]) < reached_bytes:
                continue
            returns, up = 0, False
            for low, high in zip(wider.lows[:earlier], wider.highs, strict=False):
                up = up or high >= reached_bytes
                if up and low <= fallen_bytes:
                    returns, up = returns + 1, False
            if returns >= 2:
                return True
        return False

    def _floor_is_new(self, index: int, floor_bytes: int, peak_bytes: int, rise_bytes: float) -> bool:
        """Whether the floor's rise is large compared with the swings above it, and well above earlier floors."""
        earlier = self.scales[index + 1].lows[:-6] if index + 1 < len(self.scales) else []
        return rise_bytes > (peak_bytes - floor_bytes) / 2 and floor_bytes - rise_bytes / 4 > max(earlier, default=0)


def within_reach(growth: Growth, reach: float = REACH) -> bool:
    return growth.oom_in_s <= reach * growth.seen_s


def _slope(values: list[int], width: int, edge: Callable[..., int]) -> float:
    """The least-squares slope in bytes per bucket. Blocks slide, so a step's position in a block has no effect."""
    count = len(values) - width + 1
    edges = map(edge, *(values[shift:] for shift in range(width)))
    moment: int = sum(map(mul, range(1 - count, count, 2), edges))
    return 6 * moment / (count**3 - count)


def _rises_evenly(values: list[int], width: int, edge: Callable[[list[int]], int], flat_blocks_allowed: int) -> bool:
    """Whether the blocks rise up to the last one, without slowing, and with no step that is half of the rise."""
    first = len(values) - width * _BLOCKS
    later = edge(values[-width:])
    total = later - edge(values[first : first + width])
    if total < _MIN_RISE_BYTES:
        return False
    rises: list[int] = []  # the latest first
    for start in range(len(values) - 2 * width, first - 1, -width):
        rise = later - edge(values[start : start + width])
        level = rise < total / 20
        if not -total / 20 <= rise < total / 2 or (level and not (rises and flat_blocks_allowed)):
            return False
        later, flat_blocks_allowed = later - rise, flat_blocks_allowed - level
        rises.append(rise)
    return rises[0] + rises[1] >= 0.8 * (rises[-1] + rises[-2])
