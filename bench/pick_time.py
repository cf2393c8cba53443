"""Compare the run time of `gpuroom pick` and `nvisel -n 1`, as whole processes that run alternately."""

import statistics
import subprocess
import sys
import time

from rig import PEERS, Table, busy_node, open_lab

from support.lab import GPUROOM

_REPEATS = 40


def median_times_ms(lab):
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
    return map(statistics.median, times_ms.values())


def main():
    table = Table()
    for has_server in (True, False):
        with open_lab() as lab:
            busy_node(lab)
            if has_server:
                lab.server("up").gpus(8)
            ours, theirs, bare = median_times_ms(lab)
        what, most = ("with a server", 0.8) if has_server else ("without a server", None)
        table.ratio(f"`gpuroom pick` {what}", ours, theirs, f"bare Python {bare:.0f} ms; nvisel", "ms", most)
    table.finish()


if __name__ == "__main__":
    main()
