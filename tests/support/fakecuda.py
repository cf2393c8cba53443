"""Build cuda.c, a stand-in for CUDA on which PyTorch's CUDA build runs with its real caching allocator.

What a process allocates shows in the stand-in NVML, and a full GPU raises the real `torch.OutOfMemoryError`.
Memory is freed when the process and its forked children have ended. Kernels do nothing, so tensors read as zeros.
Convolutions need `torch.backends.cudnn.enabled = False`. NCCL, `DataParallel` and MIG do not work.
"""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path

from support.fakenvml import MIB, NVML_LIBRARY, FakeDriver, compile_library
from support.programs import skip_outside_ci

# What each process holds on a GPU besides its allocations, as set in cuda.c.
CONTEXT_BYTES = 414 * MIB
# TORCH_VENV chooses another environment, such as that of `make test-oldest-torch`.
TORCH_VENV = Path(__file__).parents[2] / (os.environ.get("TORCH_VENV") or ".torch-venv")

# CUDA's headers include this file of the CUDA compiler's, which the runtime's wheel does not ship.
_HOST_DEFINES = """
#define __device_builtin__
#define __host__
#define __device__
#define CUDARTAPI
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_align__(n) __align__(n)
#define __annotate__(a)
"""


def build_torch_command(folder: Path, nvml_folder: Path) -> list[str]:
    """The command for a Python with PyTorch on the stand-in. Without PyTorch the test skips, or fails in CI.

    Only that command loads the library, and `folder` is on no search path, so other processes see no CUDA.
    """
    # pip writes RECORD last, so an interrupted install does not count.
    record = next(TORCH_VENV.glob("lib/*/site-packages/torch-*.dist-info/RECORD"), None)
    if record is None:
        return skip_outside_ci("PyTorch is not installed; `make torch-venv` installs it (about 6 GB)")
    headers = next(record.parents[1].glob("nvidia/*/include/driver_types.h")).parent
    (folder / "crt").mkdir()
    (folder / "crt/host_defines.h").write_text(_HOST_DEFINES)
    library, source = folder / "libcuda.so.1", Path(__file__).with_name("cuda.c")
    compile_library(library, f"-I{folder}", f"-I{headers}", source, nvml_folder / NVML_LIBRARY)
    return ["env", f"LD_PRELOAD={library}", str(TORCH_VENV / "bin/python")]


def enable_cuda(driver: FakeDriver) -> None:
    """Extend `driver.env` with the ledger, the file through which NVML sees what CUDA processes allocate."""
    driver.env["FAKE_NVML_LEDGER"] = str(driver.state.with_name("ledger"))


def install_cuda_driver_and_nvidia_smi(lab) -> None:
    """Give the lab's machine the stand-ins that `doctor --verify` needs."""
    enable_cuda(lab.driver)
    here, folder, nvml_folder = Path(__file__).parent, lab.folder / "nvidia", lab.driver.env["LD_LIBRARY_PATH"]
    folder.mkdir()
    compile_library(folder / "libcuda.so.1", here / "cuda_driver.c", Path(nvml_folder) / NVML_LIBRARY)
    (folder / "nvidia-smi").write_text(
        f'#!/bin/sh\nexec {shlex.join([sys.executable, "-P", str(here / "nvidia_smi.py")])} "$@"\n'
    )
    (folder / "nvidia-smi").chmod(0o755)
    lab.env |= lab.driver.env | {"LD_LIBRARY_PATH": f"{nvml_folder}:{folder}", "PATH": f"{folder}:{lab.env['PATH']}"}
