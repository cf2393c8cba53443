"""Downsample readings while keeping every minimum and every peak."""

from msgspec import Struct

from gpuroom_core.wire.report import Curve

LIFE_POINTS = 240


class WindowPeak(Struct):
    """The highest value of a sliding window, to the nearest `step_s`."""

    window_s: float
    step_s: float
    # (time, value) pairs in order of decreasing value. Each value is the highest since its time.
    highs: list[tuple[float, int]] = []

    def observe(self, at: float, value: int) -> None:
        highs, step_s = self.highs, self.step_s
        while highs and highs[-1][1] <= value:
            highs.pop()
        if highs and at - highs[-1][0] < step_s and at // step_s == highs[-1][0] // step_s:
            highs[-1] = (at, highs[-1][1])
        else:
            highs.append((at, value))
        while highs[0][0] < at - self.window_s:
            del highs[0]

    def observe_many(self, times: list[float], values: list[int]) -> None:
        """The same as `observe` for each value in turn. Only a value that beats all later ones leaves a trace."""
        highest, places, expired_at = -1, [len(times)], times[-1] - self.window_s - self.step_s
        for place in reversed(range(len(times))):
            if times[place] < expired_at:
                break
            if values[place] > highest:
                highest = values[place]
                places.append(place)
        if places[-1]:
            places.append(0)  # The first values may share a step with one that is already kept.
        while len(places) > 1:
            place = places.pop()
            # A lower value in the same step keeps this one in the window for longer.
            last, step = place, times[place] // self.step_s
            while last + 1 < places[-1] and times[last + 1] // self.step_s == step:
                last += 1
            self.observe(times[last], values[place])

    def peak(self, now: float) -> int | None:
        while self.highs and self.highs[0][0] < now - self.window_s:
            del self.highs[0]
        return self.highs[0][1] if self.highs else None


class LifeCurve(Struct):
    """A process's whole history in at most LIFE_POINTS buckets. When they are full, their width doubles."""

    step_s: float = 1.0
    points: list[tuple[float, int, int]] = []

    def observe(self, at: float, low: int, high: int) -> None:
        points = self.points
        if points and at - points[-1][0] < self.step_s:
            start, old_low, old_high = points[-1]
            if low < old_low or high > old_high:
                points[-1] = (start, low if low < old_low else old_low, high if high > old_high else old_high)
            return
        if len(points) == LIFE_POINTS:
            points[:] = halved(points)
            self.step_s = (at - points[0][0]) / len(points)
        points.append((at, low, high))

    def observe_many(self, times: list[float], values: list[int]) -> None:
        """The same as `observe` for each value in turn."""
        first = 0
        while first < len(times):
            self.observe(times[first], values[first], values[first])
            start, low, high = self.points[-1]
            end = len(times) if times[-1] - start < self.step_s else first + 1
            while end < len(times) and times[end] - start < self.step_s:
                end += 1
            self.points[-1] = (start, min(low, *values[first:end]), max(high, *values[first:end]))
            first = end


def halved(points: list[tuple[float, int, int]]) -> list[tuple[float, int, int]]:
    """Merge the points in pairs."""
    pairs = zip(points[::2], [*points[1::2], points[-1]], strict=False)
    return [(a[0], min(a[1], b[1]), max(a[2], b[2])) for a, b in pairs]


def as_curve(points: list[tuple[float, int, int]], end: float) -> Curve:
    """Convert times to seconds before `end`. Of a run of equal points, keep only the first and the last."""
    kept = [
        point
        for at, point in enumerate(points)
        if not (0 < at < len(points) - 1 and points[at - 1][1:] == point[1:] == points[at + 1][1:])
    ]
    return [(round(max(0.0, end - at), 2), low, high) for at, low, high in kept]
