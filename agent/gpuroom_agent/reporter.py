"""Turn a monitor's observations into numbered reports."""

import os

from gpuroom_agent.monitor import Observation
from gpuroom_core.tracking.usage import UsageMeter
from gpuroom_core.wire.report import Report


class Reporter:
    def __init__(self, node: str, agent: str, *, simulated: bool = False) -> None:
        self._node, self._agent, self._simulated = node, agent, simulated
        self.instance, self._sequence = os.urandom(8).hex(), 0
        self._usage = UsageMeter()

    def report(self, observation: Observation, *, last: bool = False) -> Report:
        self._usage.count(observation.at, observation.reading.gpus)
        self._sequence += 1
        return Report(
            self._node,
            self._agent,
            self.instance,
            self._sequence,
            taken_at=observation.at,
            simulated=self._simulated,
            reading=observation.reading,
            envelopes=observation.envelopes,
            endings=observation.endings,
            usage=self._usage.take(observation.at, urgent=last or bool(observation.endings)),
            jobs=observation.jobs,
        )

    def unreported_usage(self, at: float, clock_offset_s: float | None) -> Report | None:
        """A report with the usage that no report has carried yet. It is sent only if this agent is killed."""
        if not (usage := self._usage.untold()):
            return None
        return Report(
            self._node, self._agent, self.instance, self._sequence, at, clock_offset_s, self._simulated, usage=usage
        )
