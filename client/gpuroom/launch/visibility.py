"""Which GPUs the caller may use, and their indices. Indices differ between host, container and Slurm job."""

import os
import re
import subprocess
import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from gpuroom_agent.drivers.nvidia import errors
from gpuroom_agent.drivers.nvidia.bare_scripts import bare_script_command
from gpuroom_agent.drivers.nvidia.limits import SLOW_START_S, START_S
from gpuroom_core.wire.faults import Fault


class VisibleGpu(NamedTuple):
    number: int
    uuid: str  # empty if the GPU did not respond
    model: str

    @property
    def is_instance(self) -> bool:
        return self.uuid.startswith("MIG-")


class GpuQuery(Protocol):
    def result(self) -> tuple[list[VisibleGpu], Fault | None]:
        """The GPUs, or why there are none."""


class VisibleGpuQuery:
    """Queries the driver in a child process, while the caller continues to start up."""

    def __init__(self) -> None:
        self._child = subprocess.Popen(
            bare_script_command("list_gpus.py"),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def result(self) -> tuple[list[VisibleGpu], Fault | None]:
        if (output := self._wait_for_output()) is None:
            return [], Fault("driver_hangs")
        if output.startswith("!"):
            return [], errors.fault_of_start(int(output[1:]))
        rows = (line.split("\t") for line in output.split("\n"))
        gpus = [VisibleGpu(int(row[0]), row[1], row[2]) for row in rows if len(row) == 3 and row[0].isdecimal()]
        return gpus, None if gpus or self._child.returncode else Fault("no_gpus")

    def _wait_for_output(self) -> str | None:
        """Wait for as long as the child makes progress."""
        from gpuroom.terminal.messages import print_slow_start_once  # Imported late, so that the child starts early.

        seen, progress_at = b"", time.monotonic()
        while time.monotonic() - progress_at < START_S:
            try:
                return self._child.communicate(timeout=SLOW_START_S)[0].decode(errors="replace")
            except subprocess.TimeoutExpired as timeout:
                print_slow_start_once()
                if (timeout.output or b"") != seen:
                    seen, progress_at = timeout.output, time.monotonic()
        self._child.kill()
        return None


def allowed(gpus: Sequence[VisibleGpu], inherited: str | None) -> list[VisibleGpu]:
    """Read CUDA_VISIBLE_DEVICES as CUDA does: unset means all, empty means none, and an invalid entry ends the list."""
    if inherited is None:
        return list(gpus)
    found: list[VisibleGpu] = []
    for entry in (part.strip() for part in inherited.split(",")):
        if re.fullmatch(r"[0-9]{1,9}", entry):
            named = [gpu for gpu in gpus if gpu.number == int(entry) and not gpu.is_instance]
        else:
            named = [gpu for gpu in gpus if entry[:4] in ("GPU-", "MIG-") and gpu.uuid.startswith(entry)]
        if len(named) != 1 or named[0] in found:
            break
        found += named if named[0].is_instance else [gpu for gpu in gpus if gpu.number == named[0].number]
    return found


def cuda_order_may_differ(gpus: Sequence[VisibleGpu]) -> bool:
    """By default CUDA numbers the fastest GPU first, while the driver numbers GPUs in PCI bus order."""
    models = {gpu.model for gpu in gpus if gpu.uuid and not gpu.is_instance}
    return len(models) > 1 and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
