"""Build and control nvml.c, a stand-in for NVIDIA's library that the real pynvml loads. It needs `cc`.

It is based on NVML's manual, so a real driver may behave differently.
"""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import struct
import subprocess
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

NVML_LIBRARY = "libnvidia-ml.so.1"
MIB = 2**20
ANY = -1
NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED = 3, 4, 9
FUNCTION_NOT_FOUND, GPU_IS_LOST, VERSION_MISMATCH, UNKNOWN, HANG = 13, 15, 18, 999, -1
CRASH = -2


@dataclass
class Proc:
    pid: int
    mib: int | None  # None: the driver does not say (WSL2, WDDM)
    sm: int = 0
    kinds: str = "C"  # the lists it appears in: Compute, Graphics, MPS
    sample_ahead_s: int = 0  # its utilisation samples have a time this far in the future


@dataclass
class Gpu:
    total_mib: int
    procs: list[Proc] = field(default_factory=list)
    unlisted_mib: int = 0  # used, but by no listed process
    util: int = 0
    name: str = "NVIDIA A100-SXM4-80GB"
    reserved_mib: int = 0
    compute_mode: int = 0  # 2 prohibited, 3 exclusive process
    uncorrected_ecc: int = 0
    mig_parent: int = ANY  # list MIG instances after all whole GPUs
    island: int = 0  # GPUs with the same non-zero value are connected by NVLink
    uuid: str | None = None  # by default it follows from the index
    reported_used_mib: int | None = None  # a wrong figure for the driver to report as used
    minor_number: int | None = None  # by default it is the index
    is_numa_node: bool = False  # as on GH200
    mps_server: Proc | None = None  # it is listed too, and is credited with the work of the processes of kind M

    def listed(self) -> list[Proc]:
        if self.mps_server is None:
            return self.procs
        clients_sm = min(100, sum(proc.sm for proc in self.procs if "M" in proc.kinds))
        procs = [replace(proc, sm=0) if "M" in proc.kinds else proc for proc in self.procs]
        return [replace(self.mps_server, sm=clients_sm), *procs]


@dataclass
class Fault:
    code: int
    prefix: str = "nvml"  # every symbol with this prefix fails
    gpu: int = ANY


@dataclass
class Delay:
    us: int
    prefix: str = "nvml"
    gpu: int = ANY
    us_per_process: int = 0  # of all processes on the node
    first_only: bool = False  # only a process's first such call on each GPU is slow


@dataclass
class Lies:
    """What the driver gets wrong. The first three concern only the processes that allocate through a CUDA stand-in."""

    size_percent: int = 100
    pid_shift: int = 0
    hides_work: bool = False
    refresh_ms: int = 0  # a GPU's used memory is updated only this often
    hidden_mib: int = 0  # of each GPU is in use, which only CUDA shows


# Others have reported these times for real drivers. The time for each process is an assumption.
REAL_DELAYS = [
    Delay(12, "nvmlDeviceGetMemoryInfo"),
    *(
        Delay(4500, f"nvmlDeviceGet{kind}RunningProcesses", us_per_process=100)
        for kind in ("Compute", "Graphics", "MPSCompute")
    ),
]


class MeterReading(NamedTuple):
    calls: int
    inside_us: int
    compute_lists: int


class CallMeter:
    """Counts the NVML calls of all processes that have `env`."""

    _LAYOUT = struct.Struct("3Q")

    def __init__(self, path: Path) -> None:
        path.write_bytes(bytes(self._LAYOUT.size))
        self._path, self.env = path, {"FAKE_NVML_CALLS": str(path)}

    def read(self) -> MeterReading:
        return MeterReading(*self._LAYOUT.unpack(self._path.read_bytes()))


def compile_library(library: Path, *arguments: Path | str) -> None:
    # With the soname, a process that links to the library and also opens it by name gets one copy of it.
    flags = ["-O2", "-w", "-shared", "-fPIC", "-pthread", f"-Wl,-soname,{library.name}"]
    subprocess.run(["cc", *flags, "-o", library, *arguments], check=True)


def build_library(folder: Path) -> Path:
    compile_library(folder / NVML_LIBRARY, Path(__file__).with_name("nvml.c"))
    return folder


def _target(link: str) -> str | None:
    with contextlib.suppress(OSError):
        return os.readlink(link)
    return None


class FakeDriver:
    """One node's driver. Start a program with `env`, then call `set` as often as you like."""

    def __init__(self, folder: Path, library_folder: Path | None = None) -> None:
        self.device_file = folder / "dev/nvidiactl"  # open from nvmlInit to nvmlShutdown
        self.device_file.parent.mkdir(parents=True, exist_ok=True)
        self.device_file.touch()
        self.state = folder / "state"
        self.version = "580.65.06"
        self._library_version: str | None = None  # if it is not the kernel module's
        self._last_set: tuple = ()
        self.persistence_mode = True
        self.delays: list[Delay] = []  # the first that matches counts
        self.one_caller_at_a_time = False  # a delayed call also waits for those of other processes
        self.lies = Lies()
        self.env = {"LD_LIBRARY_PATH": str(library_folder or build_library(folder)), "FAKE_NVML_STATE": str(self.state)}

    def uuid(self, index: int, kind: str = "GPU") -> str:
        return f"{kind}-{uuid.uuid5(uuid.NAMESPACE_URL, f'{self.state}/{index}')}"

    def holders(self) -> list[int]:
        """The processes that have the driver open. A real driver refuses a reset or an unload while there is one."""
        links = (link for link in glob.glob("/proc/[0-9]*/fd/*") if _target(link) == str(self.device_file))
        return sorted({int(link.split("/")[2]) for link in links})

    def upgrade(self, version: str) -> None:
        """Install another library, as a package manager does. It needs a driver that has a library of its own."""
        self._library_version, library = version, self.state.with_name(NVML_LIBRARY)
        self.set(*self._last_set)
        os.replace(shutil.copy(library, library.with_suffix(".new")), library)

    def set(self, gpus: Sequence[Gpu], faults: Sequence[Fault] = (), xids: Sequence[tuple[int, int]] = ()) -> None:
        """Replace the driver's state. `xids` is every (GPU or MIG instance, code) so far.

        A process gets each Xid once, and only if it had registered for that GPU before the Xid was added.
        """
        self._last_set = gpus, faults, xids
        own = [gpu.unlisted_mib + sum(proc.mib or 0 for proc in gpu.listed()) for gpu in gpus]
        lines = [
            f"driver {self.version} {self._library_version or self.version} {self.persistence_mode:d}"
            f" {self.one_caller_at_a_time:d} {self.lies.size_percent} {self.lies.pid_shift} {self.lies.refresh_ms}"
            f" {self.lies.hides_work:d} {self.lies.hidden_mib}",
            *(f"delay {d.us} {d.us_per_process} {d.gpu} {d.first_only:d} {d.prefix}" for d in self.delays),
        ]
        for index, gpu in enumerate(gpus):
            used = own[index] + sum(mib for mib, other in zip(own, gpus, strict=True) if other.mig_parent == index)
            if used + gpu.reserved_mib > gpu.total_mib:
                raise ValueError(f"GPU {index} holds more than its total")
            used = used if gpu.reported_used_mib is None else gpu.reported_used_mib
            lines.append(
                f"gpu {gpu.uuid or self.uuid(index, 'GPU' if gpu.mig_parent == ANY else 'MIG')} {gpu.total_mib * MIB}"
                f" {gpu.reserved_mib * MIB} {used * MIB} {gpu.uncorrected_ecc} {gpu.util} {gpu.compute_mode}"
                f" {gpu.mig_parent} {gpu.island} {index if gpu.minor_number is None else gpu.minor_number}"
                f" {gpu.is_numa_node:d} {gpu.name}"
            )
            lines += [
                f"proc {index} {proc.pid} {-1 if proc.mib is None else proc.mib * MIB} {proc.sm}"
                f" {proc.sample_ahead_s} {proc.kinds}"
                for proc in gpu.listed()
            ]
        lines += [f"fault {fault.gpu} {fault.code} {fault.prefix}" for fault in faults]
        lines += [f"xid {gpu} {code}" for gpu, code in xids]
        temporary_path = self.state.with_suffix(".new")
        temporary_path.write_text("\n".join(lines) + "\n")
        os.replace(temporary_path, self.state)
