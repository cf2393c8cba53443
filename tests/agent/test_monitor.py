"""Short spikes and other sources, through the monitor on a clock that the test moves.

bench/agent_cost.py plays the same spikes in real time through the sampler process.
"""

import random
import threading

from gpuroom_agent.analysis.analyze import analyze
from gpuroom_agent.daemon import Agent, AgentSettings
from gpuroom_agent.sources.simulation.source import SimulatedSource
from gpuroom_agent.spool import Spool
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.units import MIB
from support.story import START, card, job


class FiniteSource(SimulatedSource):
    """A source that moves its own clock, and ends."""

    def __init__(self, gpus, seconds, step_s):
        self._times, self._at = (START + step * step_s for step in range(round(seconds / step_s))), START
        super().__init__("node", gpus, START, lambda: self._at)

    def poll(self, timeout_s):
        if (at := next(self._times, None)) is None:
            return None
        self._at = at
        return super().poll(timeout_s)


def test_twenty_spikes_of_300_ms_all_reach_the_history_and_the_peak_metric(tell):
    seeded, story = random.Random(1), tell()
    heights_mib = seeded.sample(range(20000, 70000, 100), 20)
    spikes = {2 * number + seeded.uniform(1.0, 1.6): mib for number, mib in enumerate(heights_mib)}
    story.add(
        "node",
        card(81920, job(1, lambda at: next((mib for start, mib in spikes.items() if 0 <= at - start < 0.3), 10000))),
    )

    story.run(46, step_s=0.1)

    assert {point["max_bytes"] // MIB for point in story.get("history?gpu=0")["points"]} == {10000, *heights_mib}
    (peak,) = (line for line in story.get("/metrics").splitlines() if line.startswith("gpuroom_gpu_memory_peak_bytes"))
    assert int(peak.split()[-1]) == max(heights_mib) * MIB


def test_a_neighbours_spikes_between_two_process_lists_are_not_charged_to_a_steady_job(tell):
    story = tell()
    story.add("node", card(40960, job(1, 10000), job(2, lambda at: 12000 if at % 0.85 < 0.25 else 2000)))

    story.run(20, step_s=0.1)

    (gpu,) = story.get("gpus")["gpus"]
    assert [process["peak_bytes"] // MIB for process in gpu["processes"]] == [10000, 12000]


def test_the_agent_reports_from_any_source_on_its_schedule_and_stops_when_the_source_ends(tmp_path):
    def unreachable(batch):
        raise OSError("no server")

    source = FiniteSource([card(10000, job(1, lambda at: 1000 if at < 12 else 9000))], 20, 0.1)
    Agent(AgentSettings("node", tmp_path), unreachable, source).run(threading.Event())

    reports = Spool(next(tmp_path.glob("*/spool"))).oldest(100, MIB).values()
    # Every 5 s, at once after the jump at 12 s, and once more at the end.
    assert [round(report.taken_at - START, 1) for report in reports] == [0, 5, 10, 12, 17, 19.9]


def test_analyze_takes_any_source():
    gpus = [card(24000, job(1, 3000)), card(24000, job(2, lambda at: 9000 + 15 * at))]

    steady, leaking = analyze(FiniteSource(gpus, 600, 5), AlertPolicy()).gpus

    assert (steady.gpu, steady.samples, steady.peak_bytes, steady.alerts) == (0, 120, 3000 * MIB, [])
    assert (leaking.gpu, {alert.kind for alert in leaking.alerts}) == (1, {"leak"})
