"""Compare the run time of `gpuroom pick` and `nvisel -n 1`, as whole processes that run alternately."""

import statistics
import subprocess
import sys
import time

from rig import PEERS, Table, busy_node, open_lab

from support.lab import GPUROOM

_REPEATS = 40


def main():
    with open_lab() as lab:
        busy_node(lab)
        lab.server("up").gpus(8)
        commands = {
            "pick": [GPUROOM, "pick", "--mem", "1G"],
            "nvisel": [PEERS / "nvisel", "-n", "1"],
            "python": [sys.executable, "-c", "pass"],
        }
        times_ms = {name: [] for name in commands}
        for _ in range(_REPEATS):
            for name, command in commands.items():
                started = time.perf_counter()
                subprocess.run(command, env=lab.env, check=True, capture_output=True)
                times_ms[name].append(1000 * (time.perf_counter() - started))
    ours, theirs, bare = map(statistics.median, times_ms.values())
    table = Table()
    table.ratio("`gpuroom pick`, with a claim", ours, theirs, f"bare Python {bare:.0f} ms; nvisel", "ms", 1)
    table.finish()


if __name__ == "__main__":
    main()
