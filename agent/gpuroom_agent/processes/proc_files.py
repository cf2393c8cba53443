"""Small reads of /proc. Each gives an empty answer on failure, because a process can exit at any time."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import psutil

from gpuroom_agent.processes.cgroups import CgroupInfo, parse_cgroup

T = TypeVar("T")

_MAX_ANCESTORS = 32
# The driver can also have a root folder of its own, as under the GPU Operator.
_GPU_DEVICE_FILE = re.compile("/dev/(nvidia|dxg)")
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")


class ProcessStat(NamedTuple):
    parent_pid: int
    started_s: float  # since boot
    name: str


def try_read(read: Callable[[], T]) -> T | None:
    try:
        return read()
    except (psutil.Error, OSError, ValueError):
        return None


def read_text(pid: int, name: str) -> str:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def read_stat(pid: int) -> ProcessStat | None:
    # The process's name comes before these fields, and can hold spaces and brackets.
    start, _, rest = read_text(pid, "stat").rpartition(")")
    fields, name = rest.split(), start.partition("(")[2]
    return ProcessStat(int(fields[1]), int(fields[19]) / _TICKS_PER_S, name) if len(fields) > 19 else None


def read_cgroup(pid: int) -> CgroupInfo:
    return parse_cgroup(read_text(pid, "cgroup"))


def read_ancestors(pid: int) -> list[int]:
    """The parent is first."""
    ancestors: list[int] = []
    while len(ancestors) < _MAX_ANCESTORS and (stat := read_stat(pid)) and stat.parent_pid:
        ancestors.append(pid := stat.parent_pid)
    return ancestors


def has_gpu_open(pid: int) -> bool:
    folder = f"/proc/{pid}/fd"
    paths = (f"{folder}/{name}" for name in try_read(lambda: os.listdir(folder)) or ())
    return any(_GPU_DEVICE_FILE.search(_link_target(path)) for path in paths)


def _link_target(path: str) -> str:
    return try_read(lambda: os.readlink(path)) or ""
