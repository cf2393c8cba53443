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
_TWO_THIRDS, _FIRST = slice(-2 * _THIRD, None), slice(-3 * _THIRD, -2 * _THIRD)
_FEWEST_BUCKETS, _HALF_THIRD = 3 * _THIRD, _THIRD // 2  # the shortest window, and one of its blocks
_EXPIRED = slice(-_BUCKETS)
_BLOCK_SLICES = {  # the oldest first
    width: [slice(-ago * width, (1 - ago) * width or None) for ago in range(_BLOCKS, 0, -1)] for width in _BLOCK_WIDTHS
}
_MIN_RISE_BYTES = 32 * MIB
# A caching allocator grows in steps that are minutes apart, which must not count as a rise. So only windows at least
# this long may have one flat block, as between two epochs.
_STRICT_BELOW_S = 15 * MINUTE_S

_Thirds = tuple[int, tuple[int, ...]]
_NONE_RISES: _Thirds = (0, ())
_LAST_RISES: _Thirds = (1, ())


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
            self._close_bucket(at, self.low, self.high)
        self.low, self.high = low_bytes, high_bytes
        self.closes_at = at + _FINEST_STEP_S - (at - self.since) % _FINEST_STEP_S

    def observe_many(self, times: list[float], values: list[int]) -> None:
        """The same as `observe` for each value in turn."""
        if self.closes_at is None:
            self.observe(times[0], values[0], values[0])
        since, closes_at, low, high = self.since, self.closes_at or 0.0, self.low, self.high
        step_s = float(_FINEST_STEP_S)
        for at, value in zip(times, values, strict=True):
            if at >= closes_at:
                self._close_bucket(at, low, high)
                low = high = value
                closes_at = at + step_s - (at - since) % step_s
            elif value < low:
                low = value
            elif value > high:
                high = value
        self.closes_at, self.low, self.high = closes_at, low, high

    def growth(self, now: float, limit_bytes: int) -> Growth | None:
        """`limit_bytes` is the size at which this process would fill the GPU."""
        if not self.rising:
            return None
        best = None
        # Prefer the longest window, which is the most accurate, unless only a shorter one predicts an OOM soon.
        for scale in reversed(self.scales):
            rise = scale.rise
            if rise is None or now - rise.found_at > rise.window_s / 3:
                continue
            if best and (limit_bytes - rise.level_bytes) / rise.bytes_per_s > (REACH + 1) * rise.window_s:
                continue  # far out of reach
            # Extrapolate at most one block past the fit.
            level_bytes = rise.level_bytes + rise.bytes_per_s * min(now - rise.found_at, rise.window_s / _BLOCKS)
            oom_in_s = min(max(0.0, limit_bytes - level_bytes) / rise.bytes_per_s, 1e9)
            growth = Growth(rise.bytes_per_s, rise.window_s, round(oom_in_s, 1))
            if within_reach(growth):
                return growth
            best = best or growth
        self.rising = best is not None
        return best

    def _close_bucket(self, at: float, low: int, high: int) -> None:
        age_s = int(at - self.since)
        for scale in self.scales:
            slot = age_s // scale.step_s
            count = slot - scale.slot
            if scale.low is not None:
                low = low if low < scale.low else scale.low
                high = high if high > scale.high else scale.high
                scale.low = None
            if count <= 0:
                scale.low, scale.high = low, high
                return
            scale.slot = slot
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
        if len(lows) < _FEWEST_BUCKETS:
            return _FEWEST_BUCKETS - len(lows)
        del lows[_EXPIRED], highs[_EXPIRED]
        if scale.rise and max(highs[-3:]) < scale.rise.level_bytes - scale.rise.bytes_per_s * scale.rise.window_s:
            scale.rise = None
        # Usually nothing rises. Comparing the thirds of a window shows that more cheaply than comparing blocks.
        peaks, peak_widths = _rising_peaks(highs)
        floors, floor_widths = _rising_floors(lows)
        if peaks < 2 and floors < 2:
            return _HALF_THIRD if peaks or floors else _THIRD
        for width in _BLOCK_WIDTHS if peak_widths or floor_widths else ():
            peaks_rise = width in peak_widths and _rises_evenly(highs, width, max, scale.step_s)
            if peaks_rise or (width in floor_widths and _rises_evenly(lows, width, min, scale.step_s)):
                if rise := self._fit_rise(at, scale, width, peaks_rise):
                    scale.rise, self.rising = rise, True
                return _HALF_THIRD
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


def _rising_peaks(highs: list[int]) -> _Thirds:
    """The cheap first test for a rise. It returns the number of thirds, from the end, that are above the third before.

    If that is 2, it also returns the widths with which blocks may rise evenly: the last block is above the one before,
    and no block is below one that is two or more before it. This runs for nearly every sample of a log, so the
    comparisons are written out, which is faster than `max` of slices.
    """
    middle, b, c, d, e, f, u, v, w, x, y, z = highs[_TWO_THIRDS]
    middle = b if b > middle else middle
    middle = c if c > middle else middle
    middle = d if d > middle else middle
    middle = e if e > middle else middle
    middle = f if f > middle else middle
    if not (u > middle or v > middle or w > middle or x > middle or y > middle or z > middle):
        return _NONE_RISES
    a, b, c, d, e, f = highs[_FIRST]
    if not (a < middle and b < middle and c < middle and d < middle and e < middle and f < middle):
        return _LAST_RISES
    last = x if x > y and x > z else y if y > z else z
    widths: tuple[int, ...] = (3,) if last > u and last > v and last > w else ()
    if len(highs) >= 24 and max(highs[-24:-20]) <= middle:
        last = w if w > last else last
        if last > u and last > v and highs[-20] <= middle and highs[-19] <= middle:
            widths += (4,)
        if len(highs) >= 30 and (last > u or v > u) and max(highs[-30:-24]) <= middle:
            widths += (5,)
    return 2, widths


def _rising_floors(lows: list[int]) -> _Thirds:
    """The same test for floors."""
    middle, b, c, d, e, f, u, v, w, x, y, z = lows[_TWO_THIRDS]
    middle = b if b < middle else middle
    middle = c if c < middle else middle
    middle = d if d < middle else middle
    middle = e if e < middle else middle
    middle = f if f < middle else middle
    if not (u > middle and v > middle and w > middle and x > middle and y > middle and z > middle):
        return _NONE_RISES
    first, b, c, d, e, f = lows[_FIRST]
    first = b if b < first else first
    first = c if c < first else first
    first = d if d < first else first
    first = e if e < first else first
    first = f if f < first else first
    if first >= middle:
        return _LAST_RISES
    last = x if x < y and x < z else y if y < z else z
    widths: tuple[int, ...] = (3,) if last > u or last > v or last > w else ()
    if len(lows) >= 24 and min(lows[-24:-16]) <= first:
        widths += (4,)
    if len(lows) >= 30 and min(lows[-30:-20]) <= first:
        widths += (5,)
    return 2, widths


def _rises_evenly(values: list[int], width: int, edge: Callable[[list[int]], int], step_s: int) -> bool:
    """Whether the blocks rise up to the last one, without slowing, and with no step that is half of the rise."""
    blocks = _BLOCK_SLICES[width]
    # The first two tests follow from the later ones. They need fewer blocks, and most windows fail them.
    if (sixth := edge(values[blocks[5]])) <= (fifth := edge(values[blocks[4]])):
        return False
    if fifth < (third := edge(values[blocks[2]])) or third < (first := edge(values[blocks[0]])):
        return False
    total = sixth - first
    if total < _MIN_RISE_BYTES or not total <= 20 * (sixth - fifth) < 10 * total:
        return False
    second, fourth = edge(values[blocks[1]]), edge(values[blocks[3]])
    flat_allowed = width * _BLOCKS * step_s >= _STRICT_BELOW_S
    for rise in (second - first, third - second, fourth - third, fifth - fourth):
        if rise * 20 < total:
            if not flat_allowed or rise * 20 < -total:
                return False
            flat_allowed = False
        elif rise * 2 >= total:
            return False
    return sixth - fourth >= 0.8 * (third - first)
