"""Poll for the current snapshot and for each GPU's recent history."""

import threading
import time
from collections.abc import Sequence

from gpuroom.backends.backend import Snapshot
from gpuroom.backends.chooser import BackendChooser
from gpuroom.backends.snapshot import take_snapshot
from gpuroom.config.schema import ConfigFile
from gpuroom_core.errors import GpuroomError, RequestError
from gpuroom_core.wire import api

HISTORY_STEP_S = 15
MAX_HISTORY_STEPS = 60
_MIN_PAUSE_S = 2.0
# Listing a large cluster is slow. Pause for this multiple of the request's duration, to limit the load on the server.
_PAUSE_RATIO = 10
_MAX_PAUSE_S = 20.0
_STALE_MARGIN_S = 10.0
_MAX_HISTORIES_AT_ONCE = 128


class TopPoller:
    """One thread polls and another draws, without a lock.

    So shared data is replaced as a whole, or read only by key.
    """

    def __init__(self, config: ConfigFile, node: str | None) -> None:
        self.snapshot = Snapshot([], [], [], [], None)
        self.taken_at = 0.0
        self.failure: str | None = None
        self.on_screen: Sequence[api.GpuView] = ()
        # The screen shows the snapshot's note, so nothing is printed.
        self._chooser, self._node = BackendChooser(config, warn=lambda _: None), node
        self._pause_s = _MIN_PAUSE_S
        self._peaks: dict[tuple[str, str], dict[int, int]] = {}  # by node and label, then by step
        self._loaded_at: dict[tuple[str, str], float] = {}
        self._stopping, self._refresh_lock = threading.Event(), threading.Lock()

    def refresh(self) -> None:
        started = time.monotonic()
        snapshot, now = take_snapshot(self._chooser, self._node), time.time()
        self._pause_s = min(_MAX_PAUSE_S, max(_MIN_PAUSE_S, _PAUSE_RATIO * (time.monotonic() - started)))
        if snapshot.server is None:
            self._pause_s = 1.0
        self.snapshot, self.taken_at, self.failure = snapshot, now, None

    def run(self) -> None:
        """Poll until `close` is called."""
        due_at = time.monotonic() + self._pause_s
        while not self._stopping.wait(0.2):
            if time.monotonic() >= due_at:
                try:
                    with self._refresh_lock:
                        self.refresh()
                except GpuroomError as error:
                    self.failure = str(error)
                due_at = time.monotonic() + self._pause_s
            if not self.failure:
                self.load_history(self.on_screen)

    def close(self) -> None:
        self._stopping.set()
        # If a refresh hangs, skip this. The sampler then exits with this process.
        if self._refresh_lock.acquire(timeout=0.5):
            self._chooser.close()

    def is_stale(self, now: float) -> bool:
        return self.failure is not None or now - self.taken_at > self._pause_s + _STALE_MARGIN_S

    def load_history(self, gpus: Sequence[api.GpuView]) -> None:
        """If a request fails, the history stays blank. The next refresh reports the outage."""
        for gpu in gpus[:_MAX_HISTORIES_AT_ONCE]:
            key, now = (gpu.node, gpu.label), time.time()
            since_s = min(now - self._loaded_at.get(key, 0.0), MAX_HISTORY_STEPS * HISTORY_STEP_S)
            if since_s < HISTORY_STEP_S:
                continue
            try:
                points = self._chooser.current.history(gpu, since_s + 2 * HISTORY_STEP_S)
            except RequestError:  # affects only this GPU, for example if its node was just removed
                points = []
            except GpuroomError:
                return
            self._loaded_at[key] = now
            for point in points:
                self._record_peak(gpu, point.time.timestamp(), point.max_bytes)

    def recent_peaks(self, gpu: api.GpuView, steps: int, now: float) -> list[int | None]:
        """The highest use in each step, oldest first."""
        peaks, last = self._peaks.get((gpu.node, gpu.label), {}), int(now // HISTORY_STEP_S)
        history = [peaks.get(step) for step in range(last - steps + 1, last + 1)]
        if gpu.used_bytes is not None and not self.is_stale(now):
            history[-1] = max(history[-1] or 0, gpu.used_bytes)
        return history

    def _record_peak(self, gpu: api.GpuView, at: float, used_bytes: int) -> None:
        peaks, step = self._peaks.setdefault((gpu.node, gpu.label), {}), int(at // HISTORY_STEP_S)
        peaks[step] = max(peaks.get(step, 0), used_bytes)
        if len(peaks) > 2 * MAX_HISTORY_STEPS:
            del peaks[min(peaks)]
