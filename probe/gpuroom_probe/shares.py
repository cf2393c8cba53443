"""The files through which the processes of a job share one limit on a GPU."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import NamedTuple

from gpuroom_probe.limits import DRIVER_FILE, SHARES_FOLDER

# Ranks often open GPU 0 by accident, so less than this does not show which GPU a process works on.
_WORKING_BYTES = 2**30


class Share(NamedTuple):
    """What another process of the job has published."""

    pid: str
    held_bytes: dict[str, int]
    is_peer: bool  # it has the same parent and script as this process, as the workers of a pool do
    knows_us: bool  # it has measured itself and set its cap since this process started CUDA


class Shares:
    """A GPU is named by its entry in CUDA_VISIBLE_DEVICES. If `run` has removed the folder, nothing is known."""

    def __init__(self, probe_folder: str) -> None:
        self._folder, self._own_name = os.path.join(probe_folder, SHARES_FOLDER), str(os.getpid())
        self._driver_path = os.path.join(probe_folder, DRIVER_FILE)
        self._group = f"{os.getppid()}/{os.fsencode(''.join(sys.argv[:1])).hex()}"
        self._published = ""

    def publish(self, held_bytes: dict[str, int], known: list[Share]) -> None:
        rows = [[self._group, *(share.pid for share in known)], *([gpu, str(size)] for gpu, size in held_bytes.items())]
        text = "".join(f"{' '.join(row)}\n" for row in rows)
        if text == self._published:
            return
        path = os.path.join(self._folder, self._own_name)
        with contextlib.suppress(OSError):
            # The exclusive mode follows no link that another user has put there after `run` removed the folder.
            with open(f"{path}.draft", "x", encoding="ascii") as file:
                file.write(text)
            os.replace(f"{path}.draft", path)
            self._published = text

    def read_others(self) -> list[Share]:
        shares = []
        with contextlib.suppress(OSError):
            for pid in sorted(os.listdir(self._folder)):
                rows = self._read_share(pid) if pid.isdecimal() and pid != self._own_name else []
                if rows:
                    held_bytes = {gpu: int(size) for gpu, size in rows[1:]}
                    shares.append(Share(pid, held_bytes, rows[0][0] == self._group, self._own_name in rows[0]))
        return shares

    def listed_bytes(self, gpu: str, *, after: float) -> int | None:
        """This process's size in the driver's list, if that was read after this time."""
        for at, pid, listed_gpu, size_bytes in _read_rows(self._driver_path):
            if (pid, listed_gpu) == (self._own_name, gpu) and float(at) > after:
                return int(size_bytes)
        return None

    def _read_share(self, pid: str) -> list[list[str]]:
        path, sizes = os.path.join(self._folder, pid), _read_rows(f"/proc/{pid}/statm")
        if sizes and sizes[0][0] != "0":  # A process that has ended has no size, even before its parent waits for it.
            return _read_rows(path)
        with contextlib.suppress(OSError):
            os.unlink(path)
        return []


def own_part_bytes(gpu: str, mem_bytes: int, own_bytes: int, others: list[Share], gpu_count: int) -> int:
    """The most that this process may hold on the GPU. The job was given `gpu_count` GPUs.

    Peers often allocate at the same moment, before any of them can see what the others have taken. So they get equal
    parts in advance. One that already holds more than its part keeps that.
    """
    peers = [share for share in others if share.is_peer]
    here = [share for share in peers if _main_gpu(share) == gpu]
    # Those that have not yet chosen a GPU are expected to spread evenly.
    undecided = [share for share in peers if _main_gpu(share) is None]
    here += undecided[: max(0, (len(peers) + 1) // gpu_count - 1 - len(here))]
    left_bytes = mem_bytes - sum(share.held_bytes.get(gpu, 0) for share in others if share not in here)
    held_bytes, count = [own_bytes, *(share.held_bytes.get(gpu, 0) for share in here)], len(here) + 1
    for size_bytes in sorted(held_bytes, reverse=True):
        if count > 1 and size_bytes > left_bytes // count:
            left_bytes, count = left_bytes - size_bytes, count - 1
    return max(own_bytes, left_bytes // count)


def _main_gpu(share: Share) -> str | None:
    size_bytes, gpu = max(((size, gpu) for gpu, size in share.held_bytes.items()), default=(0, ""))
    return gpu if size_bytes >= _WORKING_BYTES else None


def _read_rows(path: str) -> list[list[str]]:
    try:
        with open(path, encoding="ascii") as file:
            return [line.split() for line in file]
    except OSError:
        return []
