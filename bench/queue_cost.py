"""What a long queue costs while it waits, and how soon it uses room that becomes free. The peer is `run --wait`."""

import shlex
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

from rig import Table, cpu_s, open_lab, pss_bytes

from gpuroom_core.units import MIB
from support.fakecuda import enable_cuda
from support.fakenvml import Gpu
from support.job_list import queue_processes, wait_for_all
from support.programs import eventually

_WAITING_JOBS, _WRAPPERS, _SETTLE_S, _MEASURE_S, _HANDOVERS = 1000, 10, 5, 30, 20
HOLDER = [sys.executable, "-S", str(Path(__file__).with_name("hold_memory.py"))]


def main():
    table = Table()
    measure_waiting(table)
    for with_server in (False, True):
        for what, measure in (("its own job", own_gaps_s), ("another user's job", others_gaps_s)):
            with open_lab() as lab:
                prepare(lab, 1, with_server=with_server)
                gaps_s = measure(lab)
            name = f"From the end of {what} to the next start, {'with' if with_server else 'without'} a server"
            ours = f"median {statistics.median(gaps_s):.2f} s, worst {max(gaps_s):.2f} s of {len(gaps_s)}"
            table.row(name, ours, "", "at most 1 s", max(gaps_s) <= 1)
    table.finish()


def prepare(lab, gpus, *, with_server):
    enable_cuda(lab.driver)
    lab.env |= lab.driver.env
    lab.driver.set([Gpu(24576)] * gpus)
    if with_server:
        lab.server("up").gpus(gpus)


def measure_waiting(table):
    with open_lab() as lab:
        prepare(lab, 8, with_server=False)
        # Some jobs have ended first, so that what they leave in memory counts too.
        lines = [f"true {seed}\n" for seed in range(40)] + [f"exec sleep 60{seed}\n" for seed in range(8)]
        lines += [f"python train.py --seed {seed}\n" for seed in range(_WAITING_JOBS)]
        started_at = time.monotonic()
        lab.run("queue", "-", "--detach", "--mem", "20G", input="".join(lines))
        table.row(f"Queueing {len(lines):,} jobs, until the command returns", f"{time.monotonic() - started_at:.2f} s")
        eventually(lambda: "8 running" in lab.run("jobs").stdout and "40 finished" in lab.run("jobs").stdout, 120)
        (queue,) = queue_processes(lab)
        time.sleep(_SETTLE_S)
        own = [queue, *(child for child in queue.children() if child.name() not in ("bash", "sh"))]
        table.row(f"Processes for {_WAITING_JOBS:,} waiting jobs", len(own), "", "one and a sampler", len(own) == 2)
        rss_mib, pss_mib = (sum(getattr(p.memory_full_info(), kind) for p in own) / MIB for kind in ("rss", "pss"))
        table.row(
            "Their memory, with 8 jobs running",
            f"{pss_mib:.1f} MiB PSS, {rss_mib:.1f} MiB RSS",
            "",
            "under 50 MiB PSS",
            pss_mib < 50,
        )
        wrappers = [lab.start("run", "--wait", "--mem", "20G", "--", "true") for _ in range(_WRAPPERS)]
        eventually(lambda: all("Waiting." in wrapper.log.read_text() for wrapper in wrappers), 120)
        time.sleep(_SETTLE_S)
        before_s = cpu_s(queue), sum(map(cpu_s, wrappers))
        time.sleep(_MEASURE_S)
        used_s = cpu_s(queue) - before_s[0], (sum(map(cpu_s, wrappers)) - before_s[1]) / _WRAPPERS
        peer = "one waiting `run`"
        table.ratio("Their CPU", *(100 * each / _MEASURE_S for each in used_s), peer, "% of a core")
        table.ratio("Their memory (PSS)", pss_mib, statistics.mean(map(pss_bytes, wrappers)) / MIB, peer, "MiB")


def own_gaps_s(lab):
    """Every other job fails, because a failure takes longer to judge."""
    commands = [[*HOLDER, "20", str(1 + number % 7 / 7), str(number % 2)] for number in range(_HANDOVERS + 1)]
    lab.run("queue", "-", "--detach", "--mem", "21G", input="".join(f"{shlex.join(each)}\n" for each in commands))
    wait_for_all(lab, 300)
    return gaps_after(lab, range(_HANDOVERS))


def others_gaps_s(lab):
    """The other job was started without gpuroom, so only the driver shows its end."""
    for number in range(_HANDOVERS // 2):
        other = lab.spawn(*HOLDER, 20, 6 + number / 7, 0, stdout=subprocess.PIPE)
        other.stdout.readline()
        time.sleep(1)
        lab.run("queue", "-", "--detach", "--mem", "21G", input=shlex.join([*HOLDER, "20", "0.2", "0"]))
        other.wait()
        wait_for_all(lab)
    return gaps_after(lab, range(0, _HANDOVERS, 2))


def gaps_after(lab, positions):
    times = sorted(tuple(map(float, line.split())) for line in (lab.folder / "times").read_text().splitlines())
    assert all(earlier[1] < later[0] for earlier, later in pairwise(times)), "two jobs overlapped"
    return [times[position + 1][0] - times[position][1] for position in positions]


if __name__ == "__main__":
    main()
