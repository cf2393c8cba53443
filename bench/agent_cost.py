"""The agent beside nvitop-exporter at 1 Hz, both running at once on one stand-in node."""

import argparse
import os
import random
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from rig import PEERS, Table, busy_node, cpu_s, open_lab, pss_bytes

from gpuroom_core.units import MIB
from support.fakenvml import REAL_DELAYS, CallMeter, Proc
from support.http import request
from support.programs import eventually, free_port


class Load(NamedTuple):
    """How the size of one process on each GPU changes. `size_mib` takes the number of the change."""

    changes_per_s: int
    size_mib: Callable[[int], int] | None


_seeded = random.Random(1)
_STEADY = Load(4, None)
_MOVING_LOADS = {
    "small steps": Load(4, lambda step: 10000 + step % 7 * 300),
    "random swings": Load(10, lambda _: _seeded.randrange(10000, 50000)),
    # This one starts again after 150 s, before the GPU is full.
    "all GPUs rising": Load(10, lambda step: 10000 + step % 1500 * 40),
}
_BARE_LOOP = """
import ctypes, time
nvml, figures = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.create_string_buffer(24)
handles = [ctypes.c_void_p() for _ in range(8)]
nvml.nvmlInit_v2()
for index, handle in enumerate(handles):
    nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle))
while True:
    time.sleep(0.1)
    for handle in handles:
        nvml.nvmlDeviceGetMemoryInfo(handle, figures)
"""
_RUNS = 5
_PEER = "nvitop-exporter"


class Measured(NamedTuple):
    cpu_percent: float
    calls_per_s: float
    in_driver_percent: float


class Comparison:
    def __init__(self, lab, more_processes=0):
        self.lab, self.gpus, self.server = lab, busy_node(lab), lab.server("serve")
        for number in range(more_processes):
            self.gpus[number % 8].procs.append(Proc(lab.spawn("sleep", "3600").pid, 0))
        lab.driver.set(self.gpus)
        self._meters = [CallMeter(lab.folder / name) for name in ("our-calls", "peer-calls")]
        ours, theirs = (meter.env for meter in self._meters)
        port = free_port()
        flags = ("--bind-address", "127.0.0.1", "--port", port, "--interval", 1, "--hostname", "node")
        self.processes = [lab.agent("node", env=ours), lab.spawn(PEERS / "nvitop-exporter", *flags, env=theirs)]
        self.peer_url = f"http://127.0.0.1:{port}/metrics"
        self.server.gpus(8)
        eventually(lambda: "gpu_memory_used" in request("GET", self.peer_url).text)
        time.sleep(10)

    def measure(self, seconds, load=_STEADY):
        """For gpuroom, and for the peer. The peer is scraped every 15 s."""

        def meters():
            sides = zip(self.processes, (meter.read() for meter in self._meters), strict=True)
            return [(100 * cpu_s(process), nvml.calls, nvml.inside_us / 1e4) for process, nvml in sides]

        before, started = meters(), time.monotonic()
        for step in range(seconds * load.changes_per_s):
            if step % (15 * load.changes_per_s) == 0:
                request("GET", self.peer_url)
            if load.size_mib:
                for gpu in self.gpus:
                    gpu.procs[0].mib = load.size_mib(step)
                self.lab.driver.set(self.gpus)
            time.sleep(max(0, started + (step + 1) / load.changes_per_s - time.monotonic()))
        sides, lasted_s = zip(meters(), before, strict=True), time.monotonic() - started
        return [Measured(*((now - then) / lasted_s for now, then in zip(*side, strict=True))) for side in sides]

    def spikes_seen(self):
        """How many of 20 spikes each side saw. The peer is scraped at 4 Hz, so it misses only what it never read."""
        seeded, stop, peer_saw = random.Random(1), threading.Event(), set()
        heights_mib = seeded.sample(range(30000, 70000, 100), 20)

        def scrape():
            while not stop.wait(0.25):
                text = request("GET", self.peer_url).text
                peer_saw.update(round(float(mib)) for mib in re.findall(r"^gpu_memory_used_MiB.* (\S+)$", text, re.M))

        scraper = threading.Thread(target=scrape)
        scraper.start()
        for height_mib in heights_mib:
            for mib, hold_s in ((height_mib, 0.3), (20000, seeded.uniform(1.2, 2.2))):
                self.gpus[0].procs[0].mib = mib - 10000
                self.lab.driver.set(self.gpus)
                time.sleep(hold_s)
        time.sleep(6)
        stop.set()
        scraper.join()
        assert 20000 in peer_saw, "the peer's page was not understood"
        we_saw = {point["max_bytes"] // MIB for point in self.server.get("history?gpu=0")["points"]}
        return len(we_saw.intersection(heights_mib)), len(peer_saw.intersection(heights_mib))


def report_cpu(table, condition, runs):
    """The run with the worst ratio."""
    ours, theirs = max(runs, key=lambda run: run[0].cpu_percent / run[1].cpu_percent)
    ratios = ", ".join(f"{run[0].cpu_percent / run[1].cpu_percent:.2f}" for run in runs)
    what = f"Agent CPU, {condition}" + (f", worst of {ratios}" if len(runs) > 1 else "")
    table.ratio(what, ours.cpu_percent, theirs.cpu_percent, _PEER, "% of a core", 0.5)


def report_floor(table, comparison, seconds):
    """What no sampler in Python can go below at this rate."""
    loop = comparison.lab.spawn(sys.executable, "-I", "-S", "-c", _BARE_LOOP)
    time.sleep(1)
    before_s, (_, theirs) = cpu_s(loop), comparison.measure(seconds, _MOVING_LOADS["random swings"])
    percent = 100 * (cpu_s(loop) - before_s) / seconds
    table.ratio("CPU of a bare loop that only reads memory at 10 Hz", percent, theirs.cpu_percent, _PEER, "% of a core")
    loop.kill()


def report_time_in_driver(table, condition, comparison, seconds):
    for name, load in {"steady": _STEADY, **_MOVING_LOADS}.items():
        ours, theirs = (side.in_driver_percent for side in comparison.measure(seconds, load))
        what = f"Time inside NVML, {condition}, {name}"
        table.row(what, f"{ours:.1f}%", f"{_PEER} {theirs:.1f}%", "at most 10%", ours <= 10)


def report_spikes(table, what, comparison):
    ours, theirs = comparison.spikes_seen()
    table.row(what, f"{ours} of 20", f"nvitop-exporter {theirs} of 20", "20 of 20", ours == 20)


def measure_cpu(table, seconds, load_names):
    with open_lab() as lab:
        comparison = Comparison(lab)
        ours, theirs = steady = comparison.measure(seconds)
        report_cpu(table, "memory steady", [steady])
        table.ratio("NVML calls", ours.calls_per_s, theirs.calls_per_s, _PEER, "a second")
        runs = [
            [comparison.measure(seconds, load) for load in map(_MOVING_LOADS.get, load_names)] for _ in range(_RUNS)
        ]
        for name, own_runs in zip(load_names, zip(*runs, strict=True), strict=True):
            report_cpu(table, name, own_runs)
        report_floor(table, comparison, seconds)
        sizes_mib = (pss_bytes(each) / MIB for each in comparison.processes)
        table.ratio("Agent memory (PSS), after those runs", *sizes_mib, _PEER, "MiB", 1.5)


def measure_driver_use(table, seconds):
    for condition, more_processes in (("16 processes", 0), ("500 processes", 484)):
        with open_lab() as lab:
            lab.driver.delays = REAL_DELAYS
            comparison = Comparison(lab, more_processes)
            # The spikes come first, because the sizes of the other loads in the history would count as spikes.
            report_spikes(table, f"300 ms spikes seen, {condition}", comparison)
            report_time_in_driver(table, condition, comparison, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60, help="the length of each run that measures CPU")
    parser.add_argument("--only", choices=("cpu", "driver"))
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--load", choices=_MOVING_LOADS, help="measure CPU with only this load")
    options = parser.parse_args()
    if not options.isolated:
        # nvitop-exporter looks up a route to a private address as it starts, so it runs where there is only loopback.
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv, "--isolated"])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    table = Table()
    if options.only != "driver":
        measure_cpu(table, options.seconds, [options.load] if options.load else list(_MOVING_LOADS))
    if options.only != "cpu":
        measure_driver_use(table, options.seconds // 2)
    table.finish()


if __name__ == "__main__":
    main()
