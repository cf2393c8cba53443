"""Run simulated nodes: first replay their past quickly, then continue in real time."""

import threading
import time
from collections.abc import Callable, Sequence

from gpuroom_agent.sources.simulation.node import SimulatedNode
from gpuroom_core.wire.report import Report

_PAST_REPORT_EVERY_S = 60


def play_past(nodes: Sequence[SimulatedNode], since: int, deliver: Callable[[float, list[Report]], None]) -> None:
    """One sample a second, until it has caught up with the clock. `deliver` gets the time and each node's report."""
    second = since
    while True:
        # Sample late in the second, to catch the final spike of the scripted jobs that die.
        now = second + 0.7
        for node in nodes:
            node.sample(now)
        caught_up = now + 1 > time.time()
        if caught_up or second % _PAST_REPORT_EVERY_S == 0:
            deliver(now, [node.report(now) for node in nodes])
        if caught_up:
            return
        second += 1


def play_present(nodes: Sequence[SimulatedNode], deliver: Callable[[Report], None], stop: threading.Event) -> None:
    while not stop.wait(0.1):
        now = time.time()
        for node in nodes:
            node.sample(now)
            if node.monitor.due_in_s() <= 0:
                deliver(node.report(now))
