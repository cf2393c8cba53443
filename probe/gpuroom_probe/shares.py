"""The files through which the processes of a job share one limit on a GPU."""

from __future__ import annotations

import contextlib
import os

from gpuroom_probe.limits import DRIVER_FILE, SHARES_FOLDER


class Shares:
    """A GPU is named by its entry in CUDA_VISIBLE_DEVICES. If `run` has removed the folder, nothing is known."""

    def __init__(self, probe_folder: str) -> None:
        self._folder, self._own_name = os.path.join(probe_folder, SHARES_FOLDER), str(os.getpid())
        self._driver_path = os.path.join(probe_folder, DRIVER_FILE)
        self._published: dict[str, int] = {}

    def publish(self, held_bytes: dict[str, int]) -> None:
        if held_bytes == self._published:
            return
        path = os.path.join(self._folder, self._own_name)
        with contextlib.suppress(OSError):
            # The exclusive mode follows no link that another user has put there after `run` removed the folder.
            with open(f"{path}.draft", "x", encoding="ascii") as file:
                file.writelines(f"{gpu} {size_bytes}\n" for gpu, size_bytes in held_bytes.items())
            os.replace(f"{path}.draft", path)
            self._published = held_bytes

    def held_by_others(self) -> dict[str, int]:
        held_bytes: dict[str, int] = {}
        with contextlib.suppress(OSError):
            for name in os.listdir(self._folder):
                if name.isdecimal() and name != self._own_name:
                    for gpu, size_bytes in self._read_share(name):
                        held_bytes[gpu] = held_bytes.get(gpu, 0) + int(size_bytes)
        return held_bytes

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


def _read_rows(path: str) -> list[list[str]]:
    try:
        with open(path, encoding="ascii") as file:
            return [line.split() for line in file]
    except OSError:
        return []
