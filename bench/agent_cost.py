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
from support.http import request
from support.programs import eventually, free_port

# Latencies reported for real drivers. pynvml makes two calls for a list that is not empty, and each gets the full
# delay.
_REAL_DELAYS_US = {"nvmlDeviceGetMemoryInfo": 12} | {
    f"nvmlDeviceGet{kind}RunningProcesses": 4500 for kind in ("Compute", "Graphics", "MPSCompute")
}


class Load(NamedTuple):
    """How the size of one process on each GPU changes. `size_mib` takes the number of the change."""

    changes_per_s: int
    size_mib: Callable[[int], int] | None


_seeded = random.Random(1)
_STEADY = Load(4, None)
_MOVING = Load(4, lambda step: 10000 + step % 7 * 300)
# This one starts again after 150 s, before the GPU is full.
_RISING = Load(10, lambda step: 10000 + step % 1500 * 40)
_RANDOM = Load(10, lambda _: _seeded.randrange(10000, 50000))


class Comparison:
    def __init__(self, lab):
        self.lab, self.gpus, self.server = lab, busy_node(lab), lab.server("serve")
        self._counters = [lab.folder / name for name in ("our-calls", "peer-calls")]
        for counter in self._counters:
            counter.write_bytes(bytes(8))
        ours, theirs = ({"FAKE_NVML_CALLS": str(counter)} for counter in self._counters)
        port = free_port()
        flags = ("--bind-address", "127.0.0.1", "--port", port, "--interval", 1, "--hostname", "node")
        self.processes = [lab.agent("node", env=ours), lab.spawn(PEERS / "nvitop-exporter", *flags, env=theirs)]
        self.peer_url = f"http://127.0.0.1:{port}/metrics"
        self.server.gpus(8)
        eventually(lambda: "gpu_memory_used" in request("GET", self.peer_url).text)
        time.sleep(10)

    def measure(self, seconds, load=_STEADY):
        """For each side: percent of a core, and NVML calls a second. The peer is scraped every 15 s."""

        def meters():
            calls = (int.from_bytes(counter.read_bytes(), sys.byteorder) for counter in self._counters)
            return [*(100 * cpu_s(process) for process in self.processes), *calls]

        before, started = meters(), time.monotonic()
        for step in range(seconds * load.changes_per_s):
            if step % (15 * load.changes_per_s) == 0:
                request("GET", self.peer_url)
            if load.size_mib:
                for gpu in self.gpus:
                    gpu.procs[0].mib = load.size_mib(step)
                self.lab.driver.set(self.gpus)
            time.sleep(max(0, started + (step + 1) / load.changes_per_s - time.monotonic()))
        return [(now - then) / (time.monotonic() - started) for now, then in zip(meters(), before, strict=True)]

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


def report_cpu(table, condition, measured):
    table.ratio(f"Agent CPU, {condition}", *measured[:2], "nvitop-exporter", "% of a core")


def report_spikes(table, what, comparison):
    ours, theirs = comparison.spikes_seen()
    table.row(what, f"{ours} of 20", f"nvitop-exporter {theirs} of 20", "20 of 20", ours == 20)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.isolated:
        # nvitop-exporter looks up a route to a private address as it starts, so it runs where there is only loopback.
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv, "--isolated"])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    table, peer = Table(), "nvitop-exporter"
    with open_lab() as lab:
        comparison = Comparison(lab)
        ours, theirs, our_calls, their_calls = comparison.measure(options.seconds)
        table.ratio("Agent CPU", ours, theirs, peer, "% of a core", 0.5)
        table.ratio("Agent memory (PSS)", *(pss_bytes(each) / MIB for each in comparison.processes), peer, "MiB", 1.5)
        table.ratio("NVML calls", our_calls, their_calls, peer, "a second")
        report_cpu(table, "memory moving on all GPUs", comparison.measure(options.seconds // 2, _MOVING))
        report_spikes(table, "300 ms spikes seen", comparison)
    # These loads use a separate node, because their sizes in the history would be counted as spikes.
    with open_lab() as lab:
        comparison = Comparison(lab)
        report_cpu(table, "all GPUs rising by 400 MiB/s", comparison.measure(options.seconds // 2, _RISING))
        report_cpu(table, "random swings at 10 Hz on all GPUs", comparison.measure(options.seconds // 2, _RANDOM))
    with open_lab() as lab:
        lab.driver.delays_us = _REAL_DELAYS_US
        comparison = Comparison(lab)
        report_cpu(table, "real latencies", comparison.measure(options.seconds // 2))
        report_spikes(table, "300 ms spikes seen, real latencies", comparison)
    table.finish()


if __name__ == "__main__":
    main()
