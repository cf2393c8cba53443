"""NVML's error codes, in words that name the fix."""

NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND, DRIVER_NOT_LOADED, TIMEOUT = 3, 4, 6, 9, 10
LIBRARY_NOT_FOUND, FUNCTION_NOT_FOUND, GPU_IS_LOST, VERSION_MISMATCH, UNKNOWN = 12, 13, 15, 18, 999

NO_LIBRARY = "no NVIDIA driver was found (libnvidia-ml.so.1); install it, or start the container with `--gpus all`"
SILENT_DRIVER = "the driver does not answer (a call blocks); reboot if it lasts"
CRASHING_DRIVER = "the driver library crashes; reinstall the driver"
_CAUSES = {
    NOT_SUPPORTED: "not supported by this GPU or driver",
    NO_PERMISSION: "no permission; run the agent as root, or give it access to /dev/nvidia*",
    DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded; run `modprobe nvidia`, or reinstall the driver",
    LIBRARY_NOT_FOUND: NO_LIBRARY,
    FUNCTION_NOT_FOUND: "this driver is too old to have the call",
    GPU_IS_LOST: "the GPU is lost (it has fallen off the bus); reset it or reboot",
    VERSION_MISMATCH: "driver and library version mismatch, as after an upgrade; reboot, or reload the kernel module",
    UNKNOWN: "the driver answers 'unknown error'",
}


class HiddenBinding(Exception):
    """PyPI's `pynvml`, which many training environments hold, has the same import name as NVIDIA's binding and wins."""


def error_code(error: Exception) -> int | None:
    code = getattr(error, "value", None)
    return code if isinstance(code, int) else None


def cause_of(error: Exception) -> str:
    if isinstance(error, HiddenBinding):
        return "an old `pynvml` package hides NVIDIA's own; run `pip uninstall pynvml`, or give gpuroom its own venv"
    code = error_code(error)
    if code is None:
        return f"the driver's answer made no sense ({type(error).__name__})"
    return _CAUSES.get(code, f"NVML error {code} ({error})")


def cause_of_code(code: int) -> str:
    return _CAUSES.get(code, f"NVML error {code}")


def is_refusal(error: Exception) -> bool:
    """The driver will not give this reading, which is not to say that the GPU is broken."""
    return error_code(error) in (NOT_SUPPORTED, NO_PERMISSION, FUNCTION_NOT_FOUND, None)
