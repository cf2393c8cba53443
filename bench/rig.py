"""What the benchmarks share: a machine with the stand-in driver, process meters, and the table of results."""

import compileall
import contextlib
import sys
import tempfile
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / ".bench-venv" / "bin"
sys.path.insert(0, str(ROOT / "tests"))

from support.fakenvml import Gpu, Proc, build_library  # noqa: E402
from support.lab import Lab  # noqa: E402


@contextlib.contextmanager
def open_lab():
    for package in ("core", "agent", "service", "client", "probe"):
        compileall.compile_dir(ROOT / package, quiet=1)  # as pip does for the peers
    with tempfile.TemporaryDirectory(prefix="gpuroom-bench-") as folder:
        lab = Lab(Path(folder), build_library(Path(folder)))
        try:
            yield lab
        finally:
            lab.close()


def busy_node(lab):
    """8 GPUs with 16 processes."""
    pids = [lab.spawn("sleep", "3600").pid for _ in range(16)]
    gpus = [Gpu(81920, [Proc(pid, 10000, sm=45) for pid in pids[index::8]], util=90) for index in range(8)]
    lab.driver.set(gpus)
    return gpus


def _process_tree(process):
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def cpu_s(process):
    """CPU time of the process and its children, including threads and children that have ended.

    Clock ticks are too coarse for a light process, so only the children that have ended are counted in them.
    """
    total_s = 0.0
    for member in _process_tree(process):
        with contextlib.suppress(OSError, psutil.Error):  # A short-lived child counts once it has ended.
            times = member.cpu_times()
            total_s += time.clock_gettime(_cpu_clock_id(member.pid)) + times.children_user + times.children_system
    return total_s


def _cpu_clock_id(pid):
    """As clock_getcpuclockid(3) computes it on Linux."""
    return ~pid << 3 | 2


def total_cpu_s(process):
    """CPU time at the resolution of clock ticks. It includes threads that have ended, as in a server's thread pool."""
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def pss_bytes(process):
    total_bytes = 0
    for member in _process_tree(process):
        with contextlib.suppress(psutil.Error):
            total_bytes += member.memory_full_info().pss
    return total_bytes


class Table:
    def __init__(self):
        self.missed = False

    def row(self, what, ours, beside="", target="", met=True):
        self.missed |= not met
        verdict = "" if not target else "met" if met else "MISSED"
        print(f"| {what} | {ours} | {beside} | {target} | {verdict} |", flush=True)

    def ratio(self, what, ours, peer, peer_name, unit, most=None):
        beside = f"{peer_name} {peer:.3g} {unit}: {ours / peer:.2f} ×"
        self.row(
            what, f"{ours:.3g} {unit}", beside, f"at most {most} ×" if most else "", not most or ours <= most * peer
        )

    def finish(self):
        sys.exit(self.missed)
