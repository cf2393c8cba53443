"""Remember who each listed process is, and notice when another process gets its PID."""

import os
import time
from pathlib import Path

from msgspec import Struct

from gpuroom_agent.processes.description import Description, describe
from gpuroom_agent.processes.proc_files import has_gpu_open, read_stat
from gpuroom_agent.processes.timed_reader import TimedReader
from gpuroom_agent.sampler.messages import NvmlProcess
from gpuroom_core.tracking.events import ProcessSample
from gpuroom_core.units import HOUR_S, MINUTE_S
from gpuroom_core.wire.report import Identity

_HOST_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the kernel
_TIMEOUT_S = 1.0
_FORGET_AFTER_S = HOUR_S
# Programs exec and rename themselves, mostly at the start. So they are read again at doubling intervals in this range.
_MIN_REREAD_S, _MAX_REREAD_S = 2, 5 * MINUTE_S
# Desktop programs that also open a compute context. They use room, but do not make a GPU busy.
_DESKTOP_PROGRAMS = (
    "Xorg",
    "Xwayland",
    "gnome-",
    "kwin",
    "plasmashell",
    "chrom",
    "firefox",
    "snapd-desktop",
    "nautilus",
)


class _CachedProcess(Struct, gc=False):
    key: str
    description: Description
    folder: str  # in /proc
    folder_inode: int | None
    started_s: float | None  # since boot, of the process that has this PID in /proc
    is_visible: bool  # the process in /proc is the one that the driver means
    first_at: float
    seen_at: float
    describe_at: float = float("inf")


def in_host_pid_namespace() -> bool:
    try:
        return os.readlink("/proc/self/ns/pid") == _HOST_PID_NAMESPACE
    except OSError:
        return False


class Attribution:
    def __init__(self, pod_logs: Path = Path("/var/log/pods")) -> None:
        self._pod_logs = pod_logs
        self._on_host = in_host_pid_namespace()
        self._cache: dict[int, _CachedProcess] = {}
        self._pruned_at = float("-inf")
        self._reader = TimedReader()

    def identify(self, entry: NvmlProcess, now: float) -> ProcessSample:
        """This runs for every process of every list. For a known process, its only system call is one `stat`."""
        cached = self._cache.get(entry.pid)
        if cached is None or (cached.seen_at != now and _was_reused(cached)):
            cached = self._add_process(entry.pid, now)
        elif now > cached.describe_at:
            self._describe(cached, now)
        cached.seen_at = now
        identity, started_s = cached.description.identity, cached.started_s if cached.is_visible else None
        desktop = entry.graphics and (identity.name or "").startswith(_DESKTOP_PROGRAMS)
        age_s = None if started_s is None else max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - started_s)
        return ProcessSample(cached.key, identity, entry.used_bytes, entry.busy, desktop or not entry.compute, age_s)

    def _add_process(self, pid: int, now: float) -> _CachedProcess:
        if now - self._pruned_at > MINUTE_S:
            self._cache = {old: cached for old, cached in self._cache.items() if now - cached.seen_at < _FORGET_AFTER_S}
            self._pruned_at = now
        folder = f"/proc/{pid}"
        inode, stat = _inode(folder), read_stat(pid)
        started_s = stat.started_s if stat else None
        # In a container, NVML gives either the container's PIDs or the host's. A host PID can belong to an unrelated
        # process here, which has no GPU open.
        is_visible = started_s is not None and (self._on_host or has_gpu_open(pid))
        key = f"{pid}/{started_s:.2f}" if is_visible else f"{pid}/unknown"
        cached = _CachedProcess(key, Description(Identity(pid), {}), folder, inode, started_s, is_visible, now, now)
        if is_visible:
            self._describe(cached, now)
        self._cache[pid] = cached
        return cached

    def _describe(self, cached: _CachedProcess, now: float) -> None:
        """Reading a process that is stuck in the driver can block, and so can a user's name if LDAP is down."""
        earlier, pod_logs = cached.description, self._pod_logs
        found = self._reader.read(earlier.identity.pid, lambda: describe(earlier, pod_logs), _TIMEOUT_S)
        cached.description = found or earlier
        cached.describe_at = now + min(_MAX_REREAD_S, max(_MIN_REREAD_S, now - cached.first_at))


def _was_reused(cached: _CachedProcess) -> bool:
    """Whether another process has this PID. A process that has only exited does not count as reused.

    The kernel gives the folder of each new process a new inode number. It also does so for the same process after it
    has dropped the folder from its cache, so the start time decides when the number has changed.
    """
    inode = _inode(cached.folder)
    if inode is None or inode == cached.folder_inode:
        return False
    if (stat := read_stat(cached.description.identity.pid)) is None:
        return False
    cached.folder_inode = inode
    return stat.started_s != cached.started_s


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None
