"""Look up the owner, command and container of a process."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import psutil
from msgspec import Struct

from gpuroom_agent.processes.accounts import owner_name
from gpuroom_agent.processes.cgroups import parse_cgroup
from gpuroom_agent.processes.redaction import redact_command
from gpuroom_agent.processes.stderr_file import find_stderr_file
from gpuroom_agent.sampler.messages import NvmlProcess
from gpuroom_core.placement.claims import CLAIM_VARIABLE
from gpuroom_core.text import printable
from gpuroom_core.tracking.events import ProcessSample
from gpuroom_core.wire.report import MAX_NAME_CHARS, Identity

T = TypeVar("T")

_HOST_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the kernel
_MAX_ANCESTORS = 32
_TIMEOUT_S, _MAX_STUCK_READERS = 1.0, 4
_FORGET_AFTER_S = 3600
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


class _CachedProcess(Struct):
    key: str
    identity: Identity
    process: psutil.Process | None
    first_at: float
    described_at: float
    seen_at: float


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
        self._readers: dict[int, threading.Thread] = {}

    def identify(self, entry: NvmlProcess, now: float) -> ProcessSample:
        cached = self._cache.get(entry.pid)
        if cached is None or (cached.seen_at != now and self._was_reused(cached)):
            cached = self._add_process(entry.pid, now)
        # Programs exec and rename themselves, mostly at the start. Read again at doubling intervals, up to 5 minutes.
        elif cached.process and now - cached.described_at > min(300, max(2, cached.described_at - cached.first_at)):
            updated = self._describe_with_timeout(cached.process)
            if updated.error_file == cached.identity.error_file:
                updated.error_file_start = cached.identity.error_file_start
            cached.identity = updated if updated.command else cached.identity  # An exiting process has no command.
            cached.described_at = now
        cached.seen_at = now
        desktop = entry.graphics and (cached.identity.name or "").startswith(_DESKTOP_PROGRAMS)
        age_s = max(0.0, time.time() - cached.process.create_time()) if cached.process else None
        return ProcessSample(
            cached.key, cached.identity, entry.used_bytes, entry.busy, desktop or not entry.compute, age_s
        )

    def _was_reused(self, cached: _CachedProcess) -> bool:
        """Whether another process has this PID. A process that has only exited does not count as reused."""
        if cached.process is None:
            return False
        current = _try_read(lambda: psutil.Process(cached.identity.pid))
        return current is not None and current != cached.process

    def _add_process(self, pid: int, now: float) -> _CachedProcess:
        self._cache = {old: cached for old, cached in self._cache.items() if now - cached.seen_at < _FORGET_AFTER_S}
        process = _try_read(lambda: psutil.Process(pid))
        started_at = _try_read(process.create_time) if process else None
        if process is None or started_at is None or not (self._on_host or _uses_gpu(pid)):
            cached = _CachedProcess(f"{pid}/unknown", Identity(pid), None, now, now, now)
        else:
            key = f"{pid}/{started_at - psutil.boot_time():.2f}"
            cached = _CachedProcess(key, self._describe_with_timeout(process), process, now, now, now)
        self._cache[pid] = cached
        return cached

    def _describe_with_timeout(self, process: psutil.Process) -> Identity:
        """Reading a process that is stuck in the driver can block, and so can a user's name if LDAP is down."""
        self._readers = {pid: reader for pid, reader in self._readers.items() if reader.is_alive()}
        found = [Identity(process.pid)]
        if process.pid not in self._readers and len(self._readers) < _MAX_STUCK_READERS:
            reader = threading.Thread(target=lambda: found.append(self._describe(process)), daemon=True)
            reader.start()
            reader.join(_TIMEOUT_S)
            self._readers[process.pid] = reader
        return found[-1]

    def _describe(self, process: psutil.Process) -> Identity:
        cgroup = Path(f"/proc/{process.pid}/cgroup")
        cgroup_info = parse_cgroup(_try_read(lambda: cgroup.read_text(errors="replace")) or "")
        environment = _try_read(process.environ) or {}
        arguments = _try_read(process.cmdline)
        namespace, pod = self._pod(cgroup_info.pod_uid)
        slurm_job = cgroup_info.slurm_job
        if slurm_job is None or not slurm_job.isdigit():
            slurm_job = environment.get("SLURM_JOB_ID") or slurm_job
        name, uids = _try_read(process.name), _try_read(process.uids)
        error_file, error_file_start = _try_read(lambda: find_stderr_file(process.pid)) or (None, 0)
        return Identity(
            process.pid,
            user=_name(owner_name(uids.real, process.pid)) if uids else None,
            name=_name(name and redact_command([name])),
            command=redact_command(arguments) if arguments else None,
            container=cgroup_info.container,
            namespace=_name(namespace),
            pod=_name(pod),
            slurm_job=_name(slurm_job),
            claim_id=_name(environment.get(CLAIM_VARIABLE)),
            ancestors=tuple(parent.pid for parent in _try_read(process.parents) or () if parent.pid > 1)[
                :_MAX_ANCESTORS
            ],
            local_rank=int(rank) if re.fullmatch("[0-9]{1,6}", rank := environment.get("LOCAL_RANK", "")) else None,
            error_file=error_file and redact_command([error_file]),
            error_file_start=error_file_start,
        )

    def _pod(self, uid: str | None) -> tuple[str | None, str | None]:
        """The kubelet names its log folders NAMESPACE_POD_UID, so no access to the Kubernetes API is needed."""
        if uid is not None:
            for folder in _try_read(lambda: os.listdir(self._pod_logs)) or ():
                if folder.endswith(f"_{uid}") and folder.count("_") == 2:
                    namespace, pod, _ = folder.split("_")
                    return namespace, pod
        return None, uid


def _uses_gpu(pid: int) -> bool:
    """Whether the process has a GPU device file open.

    In a container, NVML gives either the container's PIDs or the host's. A host PID may belong to an unrelated process
    here, and this check rules that out.
    """
    descriptors = Path(f"/proc/{pid}/fd")
    links = (_try_read(link.readlink) for link in _try_read(lambda: list(descriptors.iterdir())) or ())
    return any(str(link).startswith(("/dev/nvidia", "/dev/dxg")) for link in links)


def _name(text: str | None) -> str | None:
    return printable(text, MAX_NAME_CHARS) if text else None


def _try_read(read: Callable[[], T]) -> T | None:
    """Return None on failure, because a listed process can exit or become unreadable at any time."""
    with contextlib.suppress(psutil.Error, OSError, ValueError):
        return read()
    return None
