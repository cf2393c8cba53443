"""What `gpuroom run` costs beside its job, and how long it stays after it. The peer is the first release."""

import signal
import statistics
import subprocess
import time

from rig import Table, busy_node, cpu_s, open_lab, pss_bytes

from gpuroom_core.units import MIB
from support.installing import RELEASED_COMMIT, install_released
from support.programs import eventually

_RUNS, _SETTLE_S, _MEASURE_S = 4, 5, 60


def main():
    table = Table()
    with open_lab() as lab:
        busy_node(lab)
        (folder := lab.folder / "released").mkdir()
        released = lab.installed_in(install_released(folder))
        server = lab.server("up")
        server.gpus(8)
        released.env = lab.env
        both = [[start(each) for _ in range(_RUNS)] for each in (lab, released)]
        eventually(lambda: len(server.get("claims")["claims"]) == 2 * _RUNS)
        time.sleep(_SETTLE_S)
        before_s = [mean(cpu_s, runs) for runs in both]
        time.sleep(_MEASURE_S)
        percents = [100 * (mean(cpu_s, runs) - s) / _MEASURE_S for runs, s in zip(both, before_s, strict=True)]
        table.ratio("CPU of one `run`", *percents, RELEASED_COMMIT, "% of a core")
        table.ratio("Memory of one `run` (PSS)", *(mean(pss_bytes, r) / MIB for r in both), RELEASED_COMMIT, "MiB")
        table.ratio("Time from the job's end to the exit", *(end_s(runs[1:]) for runs in both), RELEASED_COMMIT, "s")
        server.process.send_signal(signal.SIGSTOP)
        table.ratio("The same, with a stopped server", *(end_s(runs[:1]) for runs in both), RELEASED_COMMIT, "s")
    table.finish()


def start(lab):
    return lab.start("run", "--mem", "10G", "--", "cat", stdin=subprocess.PIPE)


def mean(measure, runs):
    return statistics.mean(map(measure, runs))


def end_s(runs):
    """The median time until `run` has exited, once its job's input is closed."""
    times_s = []
    for run in runs:
        started_at = time.monotonic()
        run.communicate()
        times_s.append(time.monotonic() - started_at)
    return statistics.median(times_s)


if __name__ == "__main__":
    main()
