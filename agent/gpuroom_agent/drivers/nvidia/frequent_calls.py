"""The two NVML calls that the sampler makes most often, with buffers that are reused.

pynvml builds new objects for each call, which takes more CPU than all else in the sampler. It also asks twice for each
process list, and each time the driver does all the work. Errors are pynvml's, as for every other call.
"""

import ctypes
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

import pynvml

from gpuroom_agent.drivers.nvidia import errors

_MEMORY_V2 = struct.Struct("I4Q")  # version, total, reserved, free, used
_MEMORY_V1 = struct.Struct("3Q")  # total, free, used
_PROCESS = struct.Struct("IQ8x")  # PID, size, and two ids of MIG
_LIST_TRIES = 3


# Total, reserved and used bytes. It is a plain tuple, because one is made 80 times a second.
Memory = tuple[int, int | None, int]


@cache
def _function(name: str) -> Callable[..., int]:
    return getattr(ctypes.CDLL("libnvidia-ml.so.1"), name, lambda *_: errors.FUNCTION_NOT_FOUND)


class MemoryCall:
    def __init__(self, handle: Any, version: int) -> None:
        self.version, self._handle = version, handle
        self._call = _function("nvmlDeviceGetMemoryInfo_v2" if version == 2 else "nvmlDeviceGetMemoryInfo")
        self._buffer = ctypes.create_string_buffer(_MEMORY_V2.pack(pynvml.nvmlMemory_v2, 0, 0, 0, 0))
        self._raw = b""
        self._memory: Memory = (0, None, 0)

    def read(self) -> Memory:
        """Returns the same object for as long as the figures stay the same."""
        if code := self._call(self._handle, self._buffer):
            raise pynvml.NVMLError(code)
        if (raw := self._buffer.raw) != self._raw:
            if self.version == 2:
                _, total_bytes, reserved_bytes, _, used_bytes = _MEMORY_V2.unpack_from(raw)
            else:
                (total_bytes, _, used_bytes), reserved_bytes = _MEMORY_V1.unpack_from(raw), None
            self._raw, self._memory = raw, (total_bytes, reserved_bytes, used_bytes)
        return self._memory


class ProcessListCall:
    def __init__(self) -> None:
        self._buffer, self._count = ctypes.create_string_buffer(64 * _PROCESS.size), ctypes.c_uint()

    def read(self, handle: Any, kind: str, version: int) -> list[tuple[int, int]]:
        """Each process's PID and size. A size that the driver does not know is larger than any GPU."""
        call, count = _function(f"nvmlDeviceGet{kind}RunningProcesses_v{version}"), self._count
        for _ in range(_LIST_TRIES):
            count.value = len(self._buffer) // _PROCESS.size
            if (code := call(handle, ctypes.byref(count), self._buffer)) != errors.INSUFFICIENT_SIZE:
                break
            # More processes can start before the next call.
            self._buffer = ctypes.create_string_buffer(2 * min(count.value, 2**16) * _PROCESS.size)
        if code:
            raise pynvml.NVMLError(code)
        return list(_PROCESS.iter_unpack(memoryview(self._buffer)[: count.value * _PROCESS.size]))
