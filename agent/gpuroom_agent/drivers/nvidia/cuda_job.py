"""A small real job for `doctor --verify`. It uses the CUDA driver library through ctypes, with no framework.

It reads one command from each line of standard input, and answers each with one line: `ok` and some values, or `error`,
a function's name and CUDA's error code. It exits when its input ends, which frees all that it holds.
"""

import ctypes
import sys
import time
import uuid

_FILL_BYTES = 64 * 2**20
_NOT_FOUND = 500


class CudaError(Exception):
    pass


class Job:
    def __init__(self) -> None:
        self._cuda = ctypes.CDLL("libcuda.so.1")
        self._device, self._block = ctypes.c_int(), ctypes.c_uint64()

    def find_gpu(self) -> list[object]:
        """The UUID of the first visible GPU. This takes no memory yet."""
        self._call("cuInit", 0)
        self._call("cuDeviceGet", ctypes.byref(self._device), 0)
        # Only the second version gives a MIG instance's own UUID.
        name = "cuDeviceGetUuid_v2" if hasattr(self._cuda, "cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
        self._call(name, raw := ctypes.create_string_buffer(16), self._device)
        return [uuid.UUID(bytes=raw.raw)]

    def open(self) -> list[object]:
        """Returns the free bytes, as CUDA sees them."""
        context, free_bytes = ctypes.c_void_p(), ctypes.c_size_t()
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), self._device)
        self._call("cuCtxSetCurrent", context)
        self._call("cuMemGetInfo_v2", ctypes.byref(free_bytes), ctypes.byref(ctypes.c_size_t()))
        return [free_bytes.value]

    def prepare(self) -> list[object]:
        """CUDA loads its own code at the first use, and that memory must not count as part of a later allocation."""
        self._block = self._allocate(_FILL_BYTES)
        return self.work("0")

    def hold(self, size_bytes: str) -> list[object]:
        self._allocate(int(size_bytes))
        return []

    def spike(self, size_bytes: str, lasts_s: str) -> list[object]:
        block = self._allocate(int(size_bytes))
        time.sleep(float(lasts_s))
        self._call("cuMemFree_v2", block)
        return []

    def work(self, lasts_s: str) -> list[object]:
        until = time.monotonic() + float(lasts_s)
        while True:
            self._fill(self._block, _FILL_BYTES)
            if time.monotonic() >= until:
                return []

    def _allocate(self, size_bytes: int) -> ctypes.c_uint64:
        block = ctypes.c_uint64()
        self._call("cuMemAlloc_v2", ctypes.byref(block), ctypes.c_size_t(size_bytes))
        self._fill(block, size_bytes)  # Some drivers take the memory only when it is written.
        return block

    def _fill(self, block: ctypes.c_uint64, size_bytes: int) -> None:
        self._call("cuMemsetD8_v2", block, 1, ctypes.c_size_t(size_bytes))
        self._call("cuCtxSynchronize")

    def _call(self, name: str, *arguments: object) -> None:
        function = getattr(self._cuda, name, None)
        if code := _NOT_FOUND if function is None else function(*arguments):
            raise CudaError(name, code)


def main() -> None:
    try:
        job = Job()
    except OSError:
        print("error", "libcuda.so.1", _NOT_FOUND, flush=True)
        return
    for line in sys.stdin:
        command, *arguments = line.split()
        try:
            print("ok", *getattr(job, command)(*arguments), flush=True)
        except CudaError as error:
            print("error", *error.args, flush=True)


if __name__ == "__main__":
    main()
