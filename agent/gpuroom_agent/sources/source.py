"""The interface between a source of readings and the monitor."""

from collections.abc import Sequence
from typing import Protocol

from gpuroom_core.tracking.events import Event


class Source(Protocol):
    def now(self) -> float:
        """Seconds since 1970, on the clock of its events. A replay gives the time of its data."""

    def poll(self, timeout_s: float) -> Sequence[Event] | None:
        """Wait up to `timeout_s` for events. Returns None when the source has ended.

        A source for `analyze` must give at most one DeviceList in each poll.
        """

    def close(self) -> None: ...
