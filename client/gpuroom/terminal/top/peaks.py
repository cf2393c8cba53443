"""Keep each shown GPU's recent peaks, for its small chart. All times are those of whoever answers."""

from gpuroom.backends.backend import Backend
from gpuroom_core.errors import RequestError
from gpuroom_core.wire import api

STEP_S = 15
MAX_STEPS = 60


class RecentPeaks:
    """One thread loads and another draws, without a lock. So the drawing thread reads only by key."""

    def __init__(self) -> None:
        self._peaks: dict[tuple[str, str], dict[int, int]] = {}  # by node and label, then by step
        self._loaded: dict[tuple[str, str], tuple[float, int]] = {}  # when, and for how many steps

    def load(self, backend: Backend, gpu: api.GpuView, steps: int, now: float) -> None:
        """Ask for the steps that are missing, at most once in a step. Raises GpuroomError in an outage."""
        key = gpu.node, gpu.label
        loaded_at, loaded_steps = self._loaded.get(key, (now, 0))
        if loaded_steps >= steps and now // STEP_S == loaded_at // STEP_S:
            return
        is_continued = loaded_steps >= steps and now > loaded_at
        since_s = min(now - loaded_at, steps * STEP_S) if is_continued else steps * STEP_S
        try:
            points = backend.history(gpu, since_s + STEP_S, STEP_S)
        except RequestError as error:
            if error.status != 404:  # A 404 affects only this GPU, for example if its node was just removed.
                raise
            points = []
        first = int(now // STEP_S) - steps
        peaks = {step: peak for step, peak in self._peaks.get(key, {}).items() if step >= first}
        for point in points:
            step = int(point.time.timestamp() // STEP_S)
            peaks[step] = max(peaks.get(step, 0), point.max_bytes)
        self._peaks[key], self._loaded[key] = peaks, (now, steps)

    def forget_old(self, now: float) -> None:
        """Scrolling through a large cluster must not fill the memory."""
        for key in [key for key, (at, _) in self._loaded.items() if now - at > MAX_STEPS * STEP_S]:
            del self._peaks[key], self._loaded[key]

    def of(self, gpu: api.GpuView, steps: int, now: float, *, is_current: bool) -> list[int | None]:
        """The highest use in each step, oldest first."""
        peaks, last = self._peaks.get((gpu.node, gpu.label), {}), int(now // STEP_S)
        history = [peaks.get(step) for step in range(last - steps + 1, last + 1)]
        if is_current and gpu.used_bytes is not None:
            history[-1] = max(history[-1] or 0, gpu.used_bytes)
        return history
