"""The sessions of one GPU, which are the stretches of readings between the holes of a recording."""

from itertools import pairwise

from msgspec import structs

from gpuroom_agent.analysis.result import Hole, Session
from gpuroom_core.tracking.envelope import LIFE_POINTS, LifeCurve, as_curve, halved
from gpuroom_core.tracking.shape import Shape, empty_below_bytes, shape_of
from gpuroom_core.wire.report import Curve

MAX_SESSIONS = 1000
# Up to this many sessions share the points of the curve, so that a long hole takes no detail from them.
MAX_DETAILED_SESSIONS = 12

Points = list[tuple[float, int, int]]


class Sessions:
    def __init__(self) -> None:
        self.count = 0
        self._listed: list[Session] = []
        self._details: list[Points] = []
        self._whole = LifeCurve()
        self._shapes: set[Shape] = set()
        self._busy_peaks_bytes: tuple[int, int] | None = None  # the lowest and the highest of the sessions with a job
        self._was_freed = self._has_several_jobs = False

    def add(self, points: Points, last_at: float, samples: int, total_bytes: int) -> None:
        shape, peak_bytes = shape_of(as_curve(points, last_at), total_bytes), max(high for _, _, high in points)
        self.count += 1
        if self.count <= MAX_SESSIONS:
            self._listed.append(Session(points[0][0], last_at, samples, peak_bytes, shape))
        if self.count <= MAX_DETAILED_SESSIONS:
            self._details.append(points)
        for point in points:
            self._whole.observe(*point)
        if shape is None:
            return
        self._shapes.add(shape)
        if shape == "idle":
            self._was_freed = True
            return
        empty_bytes = empty_below_bytes(peak_bytes)
        lowest_bytes, highest_bytes = self._busy_peaks_bytes or (peak_bytes, peak_bytes)
        self._has_several_jobs |= bool(self._busy_peaks_bytes) and (self._was_freed or points[0][1] <= empty_bytes)
        self._busy_peaks_bytes = (min(lowest_bytes, peak_bytes), max(highest_bytes, peak_bytes))
        self._was_freed = points[-1][1] <= empty_bytes

    def listed(self, start: float) -> tuple[list[Session], list[Hole]]:
        """The times in the result are relative to `start`."""
        sessions = [
            structs.replace(
                each, from_seconds=round(each.from_seconds - start, 3), to_seconds=round(each.to_seconds - start, 3)
            )
            for each in self._listed
        ]
        return sessions, [Hole(before.to_seconds, after.from_seconds) for before, after in pairwise(sessions)]

    def shape(self) -> Shape | None:
        """The shape of the whole, as far as it does not depend on what happened in a hole."""
        if self._has_several_jobs or "sequence" in self._shapes:
            return "sequence"
        shapes = self._shapes - {"idle"} or self._shapes
        lowest_bytes, highest_bytes = self._busy_peaks_bytes or (0, 0)
        if len(shapes) != 1 or (shapes == {"flat"} and lowest_bytes < 0.95 * highest_bytes):
            return None
        return next(iter(shapes))

    def curve(self, end: float) -> Curve:
        if self.count > MAX_DETAILED_SESSIONS:
            return as_curve(self._whole.points, end)
        details = list(self._details)
        while sum(map(len, details)) > LIFE_POINTS:
            longest = max(range(len(details)), key=lambda place: len(details[place]))
            details[longest] = halved(details[longest])
        return [point for points in details for point in as_curve(points, end)]
