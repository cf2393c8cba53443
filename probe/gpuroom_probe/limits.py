"""The sizes of `run --limit`, as `run` passes them to the job."""

from __future__ import annotations

import os

from gpuroom_probe.install import LIMITS_VARIABLE
from gpuroom_probe.records import send

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

    # For each entry of CUDA_VISIBLE_DEVICES: the job's `--mem` on that GPU, and the GPU's usable size, in bytes.
    Limits = dict[str, tuple[int, int]]

# PyTorch processes tell each other what they hold in this subfolder of the probe's folder.
SHARES_FOLDER = "shares"
# `run` writes a line "TIME PID GPU BYTES" into this file for each process of the job that the driver lists.
DRIVER_FILE = "driver"
_CONTEXT_BYTES = 512 * 2**20


def format_limits(limits: Limits) -> str:
    return ",".join(f"{gpu}={mem_bytes}/{usable_bytes}" for gpu, (mem_bytes, usable_bytes) in limits.items())


def read_limits() -> Limits:
    entries = [entry.replace("/", "=").split("=") for entry in os.environ[LIMITS_VARIABLE].split(",")]
    return {gpu: (int(mem_bytes), int(usable_bytes)) for gpu, mem_bytes, usable_bytes in entries}


def assumed_context_bytes(mem_bytes: int) -> int:
    """The part of `--mem` that is kept for the CUDA context, which no framework counts in its cap."""
    return min(_CONTEXT_BYTES, mem_bytes * 7 // 8)


def allowed_ratio(limits: Limits) -> float:
    """JAX and TensorFlow take one share for all GPUs. It is rounded down, and never 0, which would mean no cap."""
    ratio = min((mem - assumed_context_bytes(mem)) / usable for mem, usable in limits.values())
    return max(1, int(ratio * 10_000)) / 10_000


def set_cap(framework: str, action: Callable[[], str | None]) -> None:
    """Report the `CapState` that `action` returns, or its failure. The job goes on in either case."""
    try:
        state, error = action(), ""
    except Exception as failure:
        state, error = "failed", f"{type(failure).__name__}: {failure}"[:200]
    if state:
        send("cap", framework=framework, state=state, error=error)
