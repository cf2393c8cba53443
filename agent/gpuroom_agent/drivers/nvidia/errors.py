"""Turn NVML's errors into faults."""

from gpuroom_core.wire.faults import Fault

NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND, INSUFFICIENT_SIZE, DRIVER_NOT_LOADED = 3, 4, 6, 7, 9
LIBRARY_NOT_FOUND, FUNCTION_NOT_FOUND, GPU_IS_LOST, VERSION_MISMATCH, UNKNOWN = 12, 13, 15, 18, 999

_FAULT_CODES = {
    NOT_SUPPORTED: "not_supported",
    NO_PERMISSION: "no_permission",
    DRIVER_NOT_LOADED: "driver_not_loaded",
    LIBRARY_NOT_FOUND: "no_library",
    FUNCTION_NOT_FOUND: "driver_too_old",
    GPU_IS_LOST: "gpu_lost",
    VERSION_MISMATCH: "version_mismatch",
    UNKNOWN: "unknown_error",
}


class HiddenBinding(Exception):
    """PyPI's old `pynvml` package, common in training environments, is imported instead of NVIDIA's binding."""


def error_code(error: Exception) -> int | None:
    code = getattr(error, "value", None)
    return code if isinstance(code, int) else None


def fault_of(error: Exception) -> Fault:
    if isinstance(error, HiddenBinding):
        return Fault("hidden_binding")
    code = error_code(error)
    if code is None:
        return Fault("invalid_answer", (type(error).__name__,))
    return Fault(_FAULT_CODES[code]) if code in _FAULT_CODES else Fault("nvml_error", (f"{code} ({error})",))


def fault_of_start(code: int) -> Fault:
    """For an error of nvmlInit, which is about no single GPU."""
    return Fault("driver_unreachable") if code == UNKNOWN else fault_of_code(code)


def fault_of_code(code: int) -> Fault:
    return Fault(_FAULT_CODES[code]) if code in _FAULT_CODES else Fault("nvml_error", (str(code),))


def is_refusal(error: Exception) -> bool:
    """Whether the driver refuses this one reading. That does not mean that the GPU is broken."""
    return error_code(error) in (NOT_SUPPORTED, NO_PERMISSION, FUNCTION_NOT_FOUND, None)
