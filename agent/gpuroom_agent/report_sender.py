"""Get reports to the server: the current one first, then the backlog. A slow server never holds up the sampling."""

import logging
import threading
import time
from collections.abc import Callable

from gpuroom_agent.spool import Spool
from gpuroom_core.errors import GpuroomError, RequestError
from gpuroom_core.units import MIB
from gpuroom_core.wire.report import FORMAT_VERSION, Batch, Receipt, Report

log = logging.getLogger(__name__)

_RETRY_S = 1.0
_BACKLOG_REPORTS, _BACKLOG_BYTES = 100, MIB // 2
_BACKLOG_PAUSE_S = 0.1
# The server will never take this body, however often it is sent.
_BAD_REPORT = (400, 413, 422)
_CLOCK_TOLERANCE_S = 1.0


class ReportSender:
    def __init__(
        self, send: Callable[[Batch], Receipt], spool: Spool, now: Callable[[], float], clock_offset_s: float | None
    ) -> None:
        self.clock_offset_s = clock_offset_s
        self.clock_error_s: float | None = None
        self.receipt: Receipt | None = None
        self._send, self._spool, self._now = send, spool, now
        self._current: tuple[Report, int | None] | None = None
        self._singly = 0  # how many spooled reports to send one by one, to find a bad one
        self._complaint: str | None = None
        self._lock, self._wake, self._closing = threading.Lock(), threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="courier", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def post(self, report: Report) -> None:
        """Once this returns, the report's history survives a crash."""
        report.clock_offset_s = self.clock_offset_s
        with self._lock:
            if self._current and self._current[1] is None:
                self._spool.drop(None)
            self._current = report, self._spool.put(report)
        self._wake.set()

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join(3)

    def deliver_next(self) -> bool:
        """Make one exchange. Returns whether there may be more to send."""
        if self.receipt is None:
            self._exchange([])  # Learn the server's time before any sample is dated.
        with self._lock:
            current = self._current
            backlog = {} if current else self._spool.oldest(1 if self._singly else _BACKLOG_REPORTS, _BACKLOG_BYTES)
        if current:
            self._deliver_current(current)
        elif backlog:
            self._deliver_backlog(backlog)
        return bool(self._current or len(self._spool))

    def _deliver_current(self, current: tuple[Report, int | None]) -> None:
        report, number = current
        try:
            self._exchange([report])
            if number is not None:
                self._spool.remove(number)
        except RequestError as error:
            if error.status not in _BAD_REPORT:
                raise
            # Its history is still in the spool, and may yet pass without the reading.
            log.error("The server refused a report: %s", error)
        with self._lock:
            if self._current is current:
                self._current = None

    def _deliver_backlog(self, backlog: dict[int, Report]) -> None:
        try:
            self._exchange(list(backlog.values()))
            for number in backlog:
                self._spool.remove(number)
        except RequestError as error:
            if error.status not in _BAD_REPORT:
                raise
            if len(backlog) > 1:
                self._singly = len(backlog)
                return
            log.error("Dropped a spooled report that the server refuses: %s", error)
            self._spool.drop(next(iter(backlog)))
        self._singly = max(0, self._singly - 1)

    def _exchange(self, reports: list[Report]) -> None:
        for report in reports:
            if report.clock_offset_s is None:
                report.clock_offset_s = self.clock_offset_s
        sent_at = self._now()
        receipt = self._send(Batch(FORMAT_VERSION, reports))
        doubt_s = (self._now() - sent_at) / 2
        measured_s = receipt.server_time - sent_at - doubt_s
        # The offset moves only when it is clearly wrong, so that a report sent twice lands on the same seconds.
        offset_s = self.clock_offset_s or 0.0
        if abs(measured_s - offset_s) > doubt_s + _CLOCK_TOLERANCE_S:
            offset_s = float(round(measured_s))
        self.clock_offset_s, self.clock_error_s = offset_s, round(time.time() - self._now() - offset_s, 1)
        if self.receipt is None or self._complaint:
            log.info("The server is taking reports.")
        self.receipt, self._complaint = receipt, None

    def _run(self) -> None:
        while True:
            self._wake.clear()
            closing, wait_s = self._closing, None
            try:
                if self.deliver_next():
                    wait_s = _BACKLOG_PAUSE_S
            except (GpuroomError, OSError) as error:
                wait_s = _RETRY_S
                if str(error) != self._complaint:
                    self._complaint = str(error)
                    log.warning("%s Reports wait in the spool.", error)
            except Exception:
                wait_s = _RETRY_S * 10
                log.exception("Sending failed unexpectedly, and will be tried again.")
            if closing:
                return
            self._wake.wait(wait_s)
