"""Build and control nvml.c, a stand-in for NVIDIA's library that the real pynvml loads. It needs `cc`.

It is based on NVML's manual, so a real driver may behave differently.
"""

from __future__ import annotations

import os
import subprocess
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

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


@dataclass
class Fault:
    code: int
    prefix: str = "nvml"  # every symbol with this prefix fails
    gpu: int = ANY


def compile_library(library: Path, *arguments: Path | str) -> None:
    # With the soname, a process that links to the library and also opens it by name gets one copy of it.
    flags = ["-O2", "-w", "-shared", "-fPIC", "-pthread", f"-Wl,-soname,{library.name}"]
    subprocess.run(["cc", *flags, "-o", library, *arguments], check=True)


def build_library(folder: Path) -> Path:
    compile_library(folder / NVML_LIBRARY, Path(__file__).with_name("nvml.c"))
    return folder


class FakeDriver:
    """One node's driver. Start a program with `env`, then call `set` as often as you like."""

    def __init__(self, folder: Path, library_folder: Path | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.state = folder / "state"
        self.version = "580.65.06"
        self.delays_us: dict[str, int] = {}  # by prefix of the symbol; the first that matches counts
        self.env = {"LD_LIBRARY_PATH": str(library_folder or build_library(folder)), "FAKE_NVML_STATE": str(self.state)}

    def uuid(self, index: int, kind: str = "GPU") -> str:
        return f"{kind}-{uuid.uuid5(uuid.NAMESPACE_URL, f'{self.state}/{index}')}"

    def set(self, gpus: Sequence[Gpu], faults: Sequence[Fault] = (), xids: Sequence[tuple[int, int]] = ()) -> None:
        """Replace the driver's state. `xids` is every (gpu, code) so far; each is delivered once."""
        own = [gpu.unlisted_mib + sum(proc.mib or 0 for proc in gpu.procs) for gpu in gpus]
        lines = [f"driver {self.version}", *(f"delay {us} {prefix}" for prefix, us in self.delays_us.items())]
        for index, gpu in enumerate(gpus):
            used = own[index] + sum(mib for mib, other in zip(own, gpus, strict=True) if other.mig_parent == index)
            if used + gpu.reserved_mib > gpu.total_mib:
                raise ValueError(f"GPU {index} holds more than its total")
            used = used if gpu.reported_used_mib is None else gpu.reported_used_mib
            lines.append(
                f"gpu {gpu.uuid or self.uuid(index, 'GPU' if gpu.mig_parent == ANY else 'MIG')} {gpu.total_mib * MIB}"
                f" {gpu.reserved_mib * MIB} {used * MIB} {gpu.uncorrected_ecc} {gpu.util} {gpu.compute_mode}"
                f" {gpu.mig_parent} {gpu.island} {gpu.name}"
            )
            lines += [
                f"proc {index} {proc.pid} {-1 if proc.mib is None else proc.mib * MIB} {proc.sm} {proc.kinds}"
                for proc in gpu.procs
            ]
        lines += [f"fault {fault.gpu} {fault.code} {fault.prefix}" for fault in faults]
        lines += [f"xid {gpu} {code}" for gpu, code in xids]
        temporary_path = self.state.with_suffix(".new")
        temporary_path.write_text("\n".join(lines) + "\n")
        os.replace(temporary_path, self.state)
