"""Find out whose a process is."""

import contextlib
import os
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
_DESKTOP = ("Xorg", "Xwayland", "gnome-", "kwin", "plasmashell", "chrom", "firefox", "snapd-desktop", "nautilus")


class _Known(Struct):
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
        self._known: dict[int, _Known] = {}
        self._readers: dict[int, threading.Thread] = {}

    def identify(self, entry: NvmlProcess, now: float) -> ProcessSample:
        known = self._known.get(entry.pid)
        if known is None or (known.seen_at != now and self._was_reused(known)):
            known = self._meet(entry.pid, now)
        # Programs exec and rename themselves, mostly at the start: look again after twice the time, up to 5 minutes.
        elif known.process and now - known.described_at > min(300, max(2, known.described_at - known.first_at)):
            again = self._describe_in_time(known.process)
            known.identity = again if again.command else known.identity  # A dying process has none.
            known.described_at = now
        known.seen_at = now
        desktop = entry.graphics and (known.identity.name or "").startswith(_DESKTOP)
        age_s = max(0.0, time.time() - known.process.create_time()) if known.process else None
        return ProcessSample(
            known.key, known.identity, entry.used_bytes, entry.busy, desktop or not entry.compute, age_s
        )

    def _was_reused(self, known: _Known) -> bool:
        """A process that has just died is still itself; only another one under its PID is not."""
        if known.process is None:
            return False
        current = _attempt(lambda: psutil.Process(known.identity.pid))
        return current is not None and current != known.process

    def _meet(self, pid: int, now: float) -> _Known:
        self._known = {old: known for old, known in self._known.items() if now - known.seen_at < _FORGET_AFTER_S}
        process = _attempt(lambda: psutil.Process(pid))
        started_at = _attempt(process.create_time) if process else None
        if process is None or started_at is None or not (self._on_host or _uses_gpu(pid)):
            known = _Known(f"{pid}/unknown", Identity(pid), None, now, now, now)
        else:
            key = f"{pid}/{started_at - psutil.boot_time():.2f}"
            known = _Known(key, self._describe_in_time(process), process, now, now, now)
        self._known[pid] = known
        return known

    def _describe_in_time(self, process: psutil.Process) -> Identity:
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
        confinement = parse_cgroup(_attempt(lambda: cgroup.read_text(errors="replace")) or "")
        environment = _attempt(process.environ) or {}
        arguments = _attempt(process.cmdline)
        namespace, pod = self._pod(confinement.pod_uid)
        slurm_job = confinement.slurm_job
        if slurm_job is None or not slurm_job.isdigit():
            slurm_job = environment.get("SLURM_JOB_ID") or slurm_job
        name, uids = _attempt(process.name), _attempt(process.uids)
        return Identity(
            process.pid,
            user=_name(owner_name(uids.real, process.pid)) if uids else None,
            name=_name(name and redact_command([name])),
            command=redact_command(arguments) if arguments else None,
            container=confinement.container,
            namespace=_name(namespace),
            pod=_name(pod),
            slurm_job=_name(slurm_job),
            claim_id=_name(environment.get(CLAIM_VARIABLE)),
            ancestors=tuple(parent.pid for parent in _attempt(process.parents) or () if parent.pid > 1)[
                :_MAX_ANCESTORS
            ],
        )

    def _pod(self, uid: str | None) -> tuple[str | None, str | None]:
        """The kubelet names its log folders NAMESPACE_POD_UID, which spares us access to the Kubernetes API."""
        if uid is not None:
            for folder in _attempt(lambda: os.listdir(self._pod_logs)) or ():
                if folder.endswith(f"_{uid}") and folder.count("_") == 2:
                    namespace, pod, _ = folder.split("_")
                    return namespace, pod
        return None, uid


def _uses_gpu(pid: int) -> bool:
    """In a container, NVML gives either the host's PIDs, which may name a stranger here, or our own.

    Only a process that has the GPU's device files open can be the one meant.
    """
    descriptors = Path(f"/proc/{pid}/fd")
    links = (_attempt(link.readlink) for link in _attempt(lambda: list(descriptors.iterdir())) or ())
    return any(str(link).startswith(("/dev/nvidia", "/dev/dxg")) for link in links)


def _name(text: str | None) -> str | None:
    return printable(text, MAX_NAME_CHARS) if text else None


def _attempt(read: Callable[[], T]) -> T | None:
    """A listed process can be gone or unreadable a moment later."""
    with contextlib.suppress(psutil.Error, OSError, ValueError):
        return read()
    return None
