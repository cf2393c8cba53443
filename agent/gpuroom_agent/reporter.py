"""Turn what a tracker has seen into numbered reports."""

import os

from gpuroom_core.tracking.tracker import Tracker
from gpuroom_core.tracking.usage import UsageMeter
from gpuroom_core.wire.report import REPORT_EVERY_S, Reading, Report

# News is pushed at once, but a job that climbs through its start-up should not send ten reports a second.
_URGENT_REPORT_EVERY_S = 0.4


class Reporter:
    def __init__(self, node: str, agent: str, tracker: Tracker, *, simulated: bool = False) -> None:
        self._node, self._agent, self._tracker, self._simulated = node, agent, tracker, simulated
        self._instance, self._sequence = os.urandom(8).hex(), 0
        self._usage = UsageMeter()
        self._reported_at = 0.0

    def due_in_s(self, now: float) -> float:
        return self._reported_at + (_URGENT_REPORT_EVERY_S if self._tracker.is_report_due() else REPORT_EVERY_S) - now

    def report(self, now: float, reading: Reading, *, last: bool = False) -> Report:
        envelopes, endings = self._tracker.take_history()
        self._usage.count(now, reading.gpus)
        self._sequence += 1
        self._reported_at = now
        return Report(
            self._node,
            self._agent,
            self._instance,
            self._sequence,
            taken_at=now,
            simulated=self._simulated,
            reading=reading,
            envelopes=envelopes,
            endings=endings,
            usage=self._usage.take(now, urgent=last or bool(endings)),
        )
