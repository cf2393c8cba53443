"""Keep the rows that the screen wants, and their GPUs' history, up to date."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpuroom.backends.chooser import BackendChooser
from gpuroom.backends.snapshot import empty_snapshot, is_new_server
from gpuroom.backends.top_answer import TopAnswer, answer_from_snapshot
from gpuroom.config.schema import ConfigFile
from gpuroom.terminal.top.peaks import RecentPeaks
from gpuroom_core.errors import GpuroomError
from gpuroom_core.wire import api
from gpuroom_core.wire.top_api import TopQuery

_LOCAL_PAUSE_S = 1.0
_MIN_PAUSE_S = 2.0
# Sorting a large cluster takes time. Pause for this multiple of the request's duration, to limit the server's load.
_PAUSE_RATIO = 10
_MAX_PAUSE_S = 20.0
_STALE_MARGIN_S = 10.0
_MAX_CHARTS = 128


def _elapsed_s() -> float:
    """Unlike the usual monotonic clock, this one goes on while a laptop sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Latest(NamedTuple):
    answer: TopAnswer
    received_at: float  # on the poller's clock
    note: str | None  # why the server was not used


class TopPoller:
    """One thread polls and another draws, without a lock. So shared data is replaced as a whole."""

    def __init__(self, config: ConfigFile, query: TopQuery, clock: Callable[[], float] = _elapsed_s) -> None:
        """`clock` only measures durations. Every point in time comes from the answers."""
        self.latest = Latest(answer_from_snapshot(empty_snapshot(None), query), clock(), None)
        self.failure: str | None = None
        self.peaks = RecentPeaks()
        # The screen shows the note, so nothing is printed.
        self._chooser, self._clock = BackendChooser(config, warn=lambda _: None), clock
        self._query, self._pause_s = query, _MIN_PAUSE_S
        self._charts: tuple[Sequence[api.GpuView], int] = (), 0
        self._stopping, self._wake, self._refresh_lock = threading.Event(), threading.Event(), threading.Lock()

    def want_rows(self, query: TopQuery) -> None:
        if query != self._query:
            self._query = query
            self._wake.set()

    def want_charts(self, gpus: Sequence[api.GpuView], steps: int) -> None:
        self._charts = gpus[:_MAX_CHARTS] if steps else (), steps

    def is_behind(self) -> bool:
        """Whether other rows are wanted than the latest, and are about to arrive."""
        return self._query != self.latest.answer.query and not self.is_stale()

    def age_s(self) -> float:
        return self._clock() - self.latest.received_at

    def is_stale(self) -> bool:
        return self.failure is not None or self.age_s() > self._pause_s + _STALE_MARGIN_S

    def now(self) -> float:
        """By the clock of whoever answered, because this machine's can be wrong."""
        return self.latest.answer.page.time.timestamp() + self.age_s()

    def refresh(self) -> None:
        chooser, query, started_at = self._chooser, self._query, self._clock()
        try:
            answer = chooser.ask(lambda backend: backend.top(query), query.selection.node)
        except GpuroomError as error:
            if not is_new_server(error, query.selection.node):
                raise
            answer = answer_from_snapshot(empty_snapshot(chooser.server.url), query)
        pause_s = min(_MAX_PAUSE_S, max(_MIN_PAUSE_S, _PAUSE_RATIO * (self._clock() - started_at)))
        self._pause_s = pause_s if chooser.current is chooser.server else _LOCAL_PAUSE_S
        note = chooser.describe_fallback(chooser.server_error) if chooser.server_error else None
        self.latest, self.failure = Latest(answer, self._clock(), note), None
        self.peaks.forget_old(self.now())

    def load_charts(self) -> None:
        """If a request fails, the charts stay as they are. The next refresh reports the outage."""
        gpus, steps = self._charts
        for gpu in gpus:
            if self._wake.is_set():  # The rows come first.
                return
            try:
                self.peaks.load(self._chooser.current, gpu, steps, self.now())
            except GpuroomError:
                self._charts = (), 0
                return

    def run(self) -> None:
        """Poll until `close` is called."""
        due_at = self._clock() + self._pause_s
        while not self._stopping.is_set():
            self._wake.clear()
            self._cut_snapshot_again()
            if self._clock() >= due_at or self.is_behind():
                try:
                    with self._refresh_lock:
                        self.refresh()
                except GpuroomError as error:
                    self.failure = str(error)
                due_at = self._clock() + self._pause_s
            if not self.failure:
                self.load_charts()
            self._wake.wait(0.2)

    def close(self) -> None:
        self._stopping.set()
        self._wake.set()
        # If a refresh hangs, skip this. The sampler then exits with this process.
        if self._refresh_lock.acquire(timeout=0.5):
            self._chooser.close()

    def _cut_snapshot_again(self) -> None:
        """A key must not fetch the whole cluster again from a server that cannot choose the rows."""
        latest, query = self.latest, self._query
        if latest.answer.snapshot and latest.answer.query != query:
            self.latest = latest._replace(answer=answer_from_snapshot(latest.answer.snapshot, query))
