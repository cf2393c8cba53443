"""Keep count of what a Prometheus had, so that the report can say what it rests on."""

import math
from collections.abc import Sequence

from gpuroom_agent.sources.prometheus.batch import Labelled
from gpuroom_agent.sources.prometheus.device_history import DeviceHistory


class Coverage:
    def __init__(self, step_s: int) -> None:
        self.since, self.until = math.inf, 0.0
        self.seen_s = self.gap_s = 0.0
        self.node_of_card: dict[str, str] = {}  # the latest name
        self.unsized_cards, self.simulated = 0, False
        self._step_s = step_s

    def add(self, card: Sequence[Labelled], histories: Sequence[DeviceHistory]) -> None:
        steps = {step: rows for history in histories for step, rows in history.steps.items()}
        if not steps:
            self.unsized_cards += 1
            return
        first, last = min(steps), max(steps)
        self.since, self.until = min(self.since, (first - 1) * self._step_s), max(self.until, last * self._step_s)
        self.seen_s += len(steps) * self._step_s
        self.gap_s += (last - first + 1 - len(steps)) * self._step_s
        self.node_of_card[card[0].identity.card_uuid] = max(row.labelled.node for row in steps[last].values())
        self.simulated |= any(labelled.simulated for labelled in card)
