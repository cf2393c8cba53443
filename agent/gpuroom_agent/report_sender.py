"""Send reports to the server: the current one first, then the backlog. A slow server never delays the sampling."""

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
# With these statuses, sending the same body again cannot succeed.
_BAD_REPORT_STATUSES = (400, 413, 422)
_CLOCK_TOLERANCE_S = 1.0


class ReportSender:
    def __init__(
        self,
        send: Callable[[Batch], Receipt],
        spool: Spool,
        now: Callable[[], float],
        clock_offset_s: float | None,
        after_report: Callable[[Receipt], None] | None = None,
    ) -> None:
        """`after_report` is called on the sender's thread, when the server has taken a current report."""
        self._after_report = after_report
        self.clock_offset_s = clock_offset_s
        self.clock_error_s: float | None = None
        self.receipt: Receipt | None = None
        self._send, self._spool, self._now = send, spool, now
        self._current: tuple[Report, int | None] | None = None
        self._send_one_by_one = 0  # how many spooled reports to send separately, to find a bad one
        self._last_error: str | None = None
        self._lock, self._wake, self._closing = threading.Lock(), threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="report sender", daemon=True)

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
        """Send the current report, or one batch of the backlog. Returns whether there may be more to send."""
        if self.receipt is None:
            self._send_batch([])  # Measure the clock offset before the first report is sent.
        with self._lock:
            current = self._current
            backlog = (
                {} if current else self._spool.oldest(1 if self._send_one_by_one else _BACKLOG_REPORTS, _BACKLOG_BYTES)
            )
        if current:
            self._deliver_current(current)
        elif backlog:
            self._deliver_backlog(backlog)
        return bool(self._current or len(self._spool))

    def _deliver_current(self, current: tuple[Report, int | None]) -> None:
        report, number = current
        try:
            self._send_batch([report])
            if number is not None:
                self._spool.remove(number)
        except RequestError as error:
            if error.status not in _BAD_REPORT_STATUSES:
                raise
            # Its history is still in the spool, and the server may accept that later without the reading.
            log.error("The server refused a report: %s", error)
        with self._lock:
            if self._current is current:
                self._current = None
        if self._after_report and self.receipt:
            self._after_report(self.receipt)

    def _deliver_backlog(self, backlog: dict[int, Report]) -> None:
        try:
            self._send_batch(list(backlog.values()))
            for number in backlog:
                self._spool.remove(number)
        except RequestError as error:
            if error.status not in _BAD_REPORT_STATUSES:
                raise
            if len(backlog) > 1:
                self._send_one_by_one = len(backlog)
                return
            log.error("Dropped a spooled report that the server refuses: %s", error)
            self._spool.drop(next(iter(backlog)))
        self._send_one_by_one = max(0, self._send_one_by_one - 1)

    def _send_batch(self, reports: list[Report]) -> None:
        for report in reports:
            if report.clock_offset_s is None:
                report.clock_offset_s = self.clock_offset_s
        sent_at = self._now()
        receipt = self._send(Batch(FORMAT_VERSION, reports))
        half_round_trip_s = (self._now() - sent_at) / 2
        measured_s = receipt.server_time - sent_at - half_round_trip_s
        # Change the offset only if it is clearly wrong, so that a report sent twice gets the same timestamps.
        offset_s = self.clock_offset_s or 0.0
        if abs(measured_s - offset_s) > half_round_trip_s + _CLOCK_TOLERANCE_S:
            offset_s = float(round(measured_s))
        self.clock_offset_s, self.clock_error_s = offset_s, round(time.time() - self._now() - offset_s, 1)
        if self.receipt is None or self._last_error:
            log.info("The server is taking reports.")
        self.receipt, self._last_error = receipt, None

    def _run(self) -> None:
        while True:
            self._wake.clear()
            closing, wait_s = self._closing, None
            try:
                if self.deliver_next():
                    wait_s = _BACKLOG_PAUSE_S
            except (GpuroomError, OSError) as error:
                wait_s = _RETRY_S
                if str(error) != self._last_error:
                    self._last_error = str(error)
                    log.warning("%s Reports wait in the spool.", error)
            except Exception:
                wait_s = _RETRY_S * 10
                log.exception("Sending failed unexpectedly, and will be tried again.")
            if closing:
                return
            self._wake.wait(wait_s)
