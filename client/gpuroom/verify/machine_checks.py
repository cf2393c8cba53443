"""Check what gpuroom needs of the machine, besides the driver."""

import os
import platform
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from gpuroom.verify.check import Check, ok_if
from gpuroom_agent.processes.attribution import in_host_pid_namespace
from gpuroom_agent.processes.cgroups import parse_cgroup
from gpuroom_agent.processes.proc_files import has_gpu_open, read_ancestors, read_text
from gpuroom_core import __version__
from gpuroom_core.wire.report import Gpu
from gpuroom_service.file_systems import file_system_of

_MANAGED_CGROUP = re.compile(r"kubepods|/docker|libpod|crio-|cri-containerd|slurm|/pod[0-9a-f]{8}")


def describe_machine() -> Check:
    """The rest of a kernel's release can name its builder or site."""
    kernel = ".".join(re.findall(r"\d+", platform.release())[:2])
    system = f"{platform.system()} {kernel}{' (WSL)' if 'microsoft' in platform.release().lower() else ''}"
    place = "the host's PID namespace" if in_host_pid_namespace() else "a container with its own PIDs"
    text = f"version {__version__}, Python {platform.python_version()}, {system} on {platform.machine()}, in {place}"
    return Check("ok", "gpuroom", f"{text}, {'with' if os.getuid() == 0 else 'without'} privileges.")


def check_data_folder(folder: Path) -> Check:
    if (found := file_system_of(folder)) is None:
        return Check("skip", "data", "the folder's file system is unknown.")
    advice = " That is a network file system, so give a server a local folder with --data." if found.is_network else ""
    return Check(ok_if(not found.is_network, "note"), "data", f"the folder is on {found.type}.{advice}")


def check_processes(gpus: Sequence[Gpu]) -> Check:
    identities = {process.identity.pid: process.identity for gpu in gpus for process in gpu.processes or ()}
    found = [pid for pid, identity in identities.items() if identity.user]
    cgroups = [read_text(pid, "cgroup") for pid in found]
    unread = sum(bool(_MANAGED_CGROUP.search(text)) and not any(parse_cgroup(text)) for text in cgroups)
    text = f"{len(found)} of {len(identities)} listed PIDs are in /proc, and {unread} have a cgroup of an unknown form."
    return Check(ok_if(len(found) == len(identities) and not unread, "note"), "processes", text)


def check_release(*, is_released: bool) -> Iterator[Check]:
    """After `drain --release`, a reset fails while any process has the driver open. Only root sees all of them."""
    if not is_released:
        return
    holders = [
        process.pid
        for process in psutil.process_iter(["cmdline"])
        if any(word.startswith("gpuroom_agent.") for word in process.info["cmdline"] or ())
        and has_gpu_open(process.pid)
        and os.getpid() not in read_ancestors(process.pid)
    ]
    if holders:
        commands = "End the `gpuroom run`, `queue` or `top` that started them."
        yield Check("FAIL", "release", f"gpuroom's processes {holders} still have the driver open. {commands}")
    else:
        whose = "" if os.getuid() == 0 else " of this account"
        yield Check("ok", "release", f"the agent has released the driver, and no gpuroom process{whose} has it open.")
