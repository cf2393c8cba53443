"""A child process that lists the GPUs that the caller can see, with the caller's own indices.

It runs before every job, as a bare script without site-packages, since importing pynvml alone would take three times
as long as all of this. The few calls that it makes take only integers and text.

Prints `INDEX UUID NAME`, tab-separated, for each GPU and then its MIG instances. The UUID is empty for a GPU that does
not answer. If the driver cannot be started, it prints `!` and NVML's error code. An empty line comes first for
each step of a slow start, to show that it goes on.
"""

import _thread
import ctypes
import os
import time

_HANG_S, _START_S = 6.0, 60.0  # as in limits.py
_LIBRARY_NOT_FOUND = 12
_TEXT_BYTES = 96


def _text(call: "ctypes._NamedFuncPointer", handle: ctypes.c_void_p) -> str:
    text = ctypes.create_string_buffer(_TEXT_BYTES)
    return "" if call(handle, text, _TEXT_BYTES) else repr(text.value)[2:-1]


def _describe(nvml: ctypes.CDLL, index: int, lines: list[str]) -> None:
    handle, mode, max_instances = ctypes.c_void_p(), ctypes.c_uint(), ctypes.c_uint()
    if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)):
        return
    lines[0] = f"{index}\t{_text(nvml.nvmlDeviceGetUUID, handle)}\t{_text(nvml.nvmlDeviceGetName, handle)}\n"
    if not hasattr(nvml, "nvmlDeviceGetMigMode"):
        return
    if not nvml.nvmlDeviceGetMigMode(handle, ctypes.byref(mode), ctypes.byref(ctypes.c_uint())) and mode.value:
        nvml.nvmlDeviceGetMaxMigDeviceCount(handle, ctypes.byref(max_instances))
    for position in range(min(max_instances.value, 64)):
        instance = ctypes.c_void_p()
        if not nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, position, ctypes.byref(instance)):
            lines.append(f"{index}\t{_text(nvml.nvmlDeviceGetUUID, instance)}\t\n")


def _describe_all(nvml: ctypes.CDLL, lines: list[list[str]]) -> bool:
    """Uses one thread per GPU, so that a GPU that blocks does not delay the others. Returns whether all answered."""

    def describe(index: int, running: _thread.LockType) -> None:
        _describe(nvml, index, lines[index])
        running.release()

    waiting = [_thread.allocate_lock() for _ in lines]
    for index, running in enumerate(waiting):
        running.acquire()
        _thread.start_new_thread(describe, (index, running))
    # A GPU counts as blocked only if it is much slower than the others. Without persistence mode, all can be slow.
    limit_s, step_at, slowest_s = _START_S, time.monotonic(), 0.0
    while waiting and time.monotonic() - step_at < limit_s:
        if waiting[0].acquire(timeout=0.02):
            waiting[0].release()
        if len(rest := [running for running in waiting if running.locked()]) < len(waiting):
            slowest_s = max(slowest_s, time.monotonic() - step_at)
            waiting, limit_s, step_at = rest, max(_HANG_S, 2 * slowest_s), time.monotonic()
            print(flush=True)
    return not waiting


def main() -> None:
    count = ctypes.c_uint()
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        code = nvml.nvmlInit_v2() or nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    except OSError:
        code = _LIBRARY_NOT_FOUND
    if code:
        print(f"!{code}")
        return
    lines = [[f"{index}\t\t\n"] for index in range(min(count.value, 256))]
    print(flush=True)
    all_answered = _describe_all(nvml, lines)
    print("".join(line for own in lines for line in own), end="", flush=True)
    if all_answered:
        nvml.nvmlShutdown()
    os._exit(0)


if __name__ == "__main__":
    main()
