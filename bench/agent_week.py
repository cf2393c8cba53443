"""A simulated week of jobs through the agent's tracker and reporter: its memory must level off."""

import math

import psutil
from rig import Table

from gpuroom_agent.sources.simulation.node import SimulatedNode
from gpuroom_agent.sources.simulation.source import SimulatedGpu, SimulatedProcess
from gpuroom_core.units import DAY_S, MIB
from gpuroom_core.wire.report import Identity

_STEP_S = 10


def script(gpu):
    """One job that lasts the week and swings, and one that is replaced every 20 minutes."""
    long_job = Identity(gpu + 1, "user", "python", "python serve.py")

    def jobs(at):
        short_job = Identity(100 + 8 * int(at // 1200) + gpu, f"user-{at // 1200 % 50}", "python", "python train.py")
        return [
            SimulatedProcess(long_job, 20000 + 5000 * math.sin(at / 50)),
            SimulatedProcess(short_job, 1000 + at % 1200 * 10),
        ]

    return jobs


def main():
    node = SimulatedNode("node", [SimulatedGpu("simulated", 81920, script(gpu)) for gpu in range(8)], 0)
    by_day_mib = []
    for now in range(_STEP_S, 7 * DAY_S + 1, _STEP_S):
        node.sample(now)
        if now % 60 == 0:
            node.report(now)
        if now % DAY_S == 0:
            by_day_mib.append(psutil.Process().memory_info().rss / MIB)
    growth_mib, table = by_day_mib[-1] - by_day_mib[0], Table()
    table.row("Tracker memory, day 1 to day 7", f"{growth_mib:+.1f} MiB", "", "flat: under 1 MiB", growth_mib < 1)
    table.finish()


if __name__ == "__main__":
    main()
