"""Keep a snapshot fresh, and each GPU's last minutes."""

import threading
import time
from collections.abc import Sequence

from gpuroom.backends.backend import Snapshot
from gpuroom.backends.chooser import BackendChooser
from gpuroom.backends.snapshot import take_snapshot
from gpuroom.config.schema import ConfigFile
from gpuroom_core.errors import GpuroomError, RequestError
from gpuroom_core.wire import api

TRAIL_STEP_S = 15
MAX_TRAIL_STEPS = 60
_TAKE_EVERY_S = 2.0
# A large cluster takes long to list. Resting in proportion keeps each `top` to a small share of the server.
_REST_RATIO = 10
_MAX_REST_S = 20.0
_LATE_S = 10.0
_MAX_HISTORIES_AT_ONCE = 128


class TopPoller:
    """One thread takes snapshots and another draws, so what the second reads is replaced whole or read by key."""

    def __init__(self, config: ConfigFile, node: str | None) -> None:
        self.snapshot = Snapshot([], [], [], [], None)
        self.taken_at = 0.0
        self.failure: str | None = None
        self.on_screen: Sequence[api.GpuView] = ()
        # The screen shows the snapshot's note, so nothing is printed.
        self._chooser, self._node = BackendChooser(config, warn=lambda _: None), node
        self._rest_s = _TAKE_EVERY_S
        self._peaks: dict[tuple[str, str], dict[int, int]] = {}  # by node and label, then by step
        self._filled_at: dict[tuple[str, str], float] = {}
        self._stopping, self._taking = threading.Event(), threading.Lock()

    def take(self) -> None:
        started = time.monotonic()
        snapshot, now = take_snapshot(self._chooser, self._node), time.time()
        self._rest_s = min(_MAX_REST_S, max(_TAKE_EVERY_S, _REST_RATIO * (time.monotonic() - started)))
        if snapshot.server is None:
            self._rest_s = 1.0
        self.snapshot, self.taken_at, self.failure = snapshot, now, None

    def follow(self) -> None:
        """Until `close`."""
        due_at = time.monotonic() + self._rest_s
        while not self._stopping.wait(0.2):
            if time.monotonic() >= due_at:
                try:
                    with self._taking:
                        self.take()
                except GpuroomError as error:
                    self.failure = str(error)
                due_at = time.monotonic() + self._rest_s
            if not self.failure:
                self.fill_trails(self.on_screen)

    def close(self) -> None:
        self._stopping.set()
        # If a take hangs, the sampler ends with this process.
        if self._taking.acquire(timeout=0.5):
            self._chooser.close()

    def is_stale(self, now: float) -> bool:
        return self.failure is not None or now - self.taken_at > self._rest_s + _LATE_S

    def fill_trails(self, gpus: Sequence[api.GpuView]) -> None:
        """A trail that cannot be had stays blank, and the next take tells of the outage."""
        for gpu in gpus[:_MAX_HISTORIES_AT_ONCE]:
            key, now = (gpu.node, gpu.label), time.time()
            since_s = min(now - self._filled_at.get(key, 0.0), MAX_TRAIL_STEPS * TRAIL_STEP_S)
            if since_s < TRAIL_STEP_S:
                continue
            try:
                points = self._chooser.current.history(gpu, since_s + 2 * TRAIL_STEP_S)
            except RequestError:  # about this GPU alone, such as one that has just been forgotten
                points = []
            except GpuroomError:
                return
            self._filled_at[key] = now
            for point in points:
                self._note(gpu, point.time.timestamp(), point.max_bytes)

    def trail(self, gpu: api.GpuView, steps: int, now: float) -> list[int | None]:
        """The highest use in each step, oldest first."""
        peaks, last = self._peaks.get((gpu.node, gpu.label), {}), int(now // TRAIL_STEP_S)
        trail = [peaks.get(step) for step in range(last - steps + 1, last + 1)]
        if gpu.used_bytes is not None and not self.is_stale(now):
            trail[-1] = max(trail[-1] or 0, gpu.used_bytes)
        return trail

    def _note(self, gpu: api.GpuView, at: float, used_bytes: int) -> None:
        peaks, step = self._peaks.setdefault((gpu.node, gpu.label), {}), int(at // TRAIL_STEP_S)
        peaks[step] = max(peaks.get(step, 0), used_bytes)
        if len(peaks) > 2 * MAX_TRAIL_STEPS:
            del peaks[min(peaks)]
