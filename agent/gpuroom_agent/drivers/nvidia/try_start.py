"""A child process that only starts the driver. It prints NVML's error code, and the seconds that it spent there.

It runs often, so it is a bare script without site-packages.
"""

import ctypes
import os
import time

_LIBRARY_NOT_FOUND = 12


def main() -> None:
    began_at = time.monotonic()
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if not (code := nvml.nvmlInit_v2()):
            nvml.nvmlShutdown()
    except OSError:
        code = _LIBRARY_NOT_FOUND
    print(code, time.monotonic() - began_at, flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
