"""Tell a hole in a log from a slow or uneven pace of sampling."""

from collections import deque
from collections.abc import Collection, Iterator

from gpuroom_agent.sources.logs.sample import Sample
from gpuroom_core.units import MINUTE_S

MIN_HOLE_S = 15.0
# At least four readings in a row are missing.
_HOLE_FACTOR = 4.5
# A busy driver can stall for some seconds. That must not cut a long trend in two, so a pause of under a minute is a
# hole only if it is large beside the session before it.
_MAX_STALL_S, _MAX_STALL_RATIO = MINUTE_S, 1 / 20
_PAUSES_BEFORE, _PAUSES_AFTER = 9, 5


class HoleFinder:
    """One GPU's pauses. The pace may change for good, so a long pause is judged only after a few more samples."""

    def __init__(self, first_at: float) -> None:
        self.recent_s: deque[float] = deque(maxlen=_PAUSES_BEFORE)  # the latest pauses that were no holes
        self.held: deque[tuple[float, Sample]] = deque()  # each with the pause before it
        self._session_from = first_at

    def add(self, pause_s: float, sample: Sample) -> Iterator[Sample]:
        self.held.append((pause_s, sample))
        return self.release(at_end=False)

    def release(self, *, at_end: bool) -> Iterator[Sample]:
        """The samples that can be judged by now."""
        while self.held:
            pause_s, sample = self.held[0]
            stall_s = min(_MAX_STALL_S, (sample.at - pause_s - self._session_from) * _MAX_STALL_RATIO)
            is_long = pause_s > max(MIN_HOLE_S, stall_s, _HOLE_FACTOR * _usual_s(self.recent_s))
            if is_long and len(self.held) <= _PAUSES_AFTER and not at_end:
                return
            self.held.popleft()
            if is_long and self._is_new_pace(pause_s):
                self.recent_s.clear()
            elif is_long:
                sample.after_hole, self._session_from = True, sample.at
            if not sample.after_hole:
                self.recent_s.append(pause_s)
            yield sample

    def _is_new_pace(self, pause_s: float) -> bool:
        later_s = [later_s for later_s, _ in self.held]
        if self.recent_s and len(later_s) < 3:
            return False
        return not later_s or pause_s <= _HOLE_FACTOR * _usual_s(later_s)


def _usual_s(pauses_s: Collection[float]) -> float:
    """The second longest of several pauses, because the longest may be a hole too."""
    return sorted(pauses_s)[-2] if len(pauses_s) > 2 else max(pauses_s, default=0.0)
