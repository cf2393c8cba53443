"""Keep count of what a Prometheus had, so that the report can say what it rests on."""

import math
from collections.abc import Sequence

from msgspec import Struct

from gpuroom_agent.sources.prometheus.batch import Labelled
from gpuroom_agent.sources.prometheus.device_history import DeviceHistory


class Coverage(Struct):
    since: float = math.inf
    until: float = 0.0
    seen_s: float = 0.0
    gap_s: float = 0.0
    node_of_card: dict[str, str] = {}  # the latest name
    unsized_cards: int = 0
    simulated: bool = False

    @staticmethod
    def of_card(card: Sequence[Labelled], histories: Sequence[DeviceHistory], step_s: int) -> "Coverage":
        steps = {step: rows for history in histories for step, rows in history.steps.items()}
        if not steps:
            return Coverage(unsized_cards=1)
        first, last = min(steps), max(steps)
        return Coverage(
            (first - 1) * step_s,
            last * step_s,
            len(steps) * step_s,
            (last - first + 1 - len(steps)) * step_s,
            {card[0].identity.card_uuid: max(row.labelled.node for row in steps[last].values())},
            simulated=any(labelled.simulated for labelled in card),
        )

    def merge(self, other: "Coverage") -> None:
        self.since, self.until = min(self.since, other.since), max(self.until, other.until)
        self.seen_s += other.seen_s
        self.gap_s += other.gap_s
        self.node_of_card |= other.node_of_card
        self.unsized_cards += other.unsized_cards
        self.simulated |= other.simulated
