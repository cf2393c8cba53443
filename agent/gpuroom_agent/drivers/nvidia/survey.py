"""A child process for `doctor --verify` that times NVML's calls, and notes what they answer. It only reads.

It uses plain pynvml and none of the workarounds of the sampler, so it shows what the driver itself does. It goes on
until its standard input ends, and then prints a Survey as one line of JSON.
"""

import select
import sys
import time
from collections.abc import Callable
from typing import Any

import msgspec
import pynvml

from gpuroom_agent.drivers.nvidia import errors
from gpuroom_agent.drivers.nvidia.nvml import LIST_KINDS, RECOVERY_FIELD, is_possible_sample
from gpuroom_agent.drivers.nvidia.survey_facts import GpuFacts, Survey

_ROUND_EVERY_S = 0.5
_PAUSE_FACTOR = 20  # So it spends at most 5% of the time in the driver.


class Surveyor:
    def __init__(self) -> None:
        began_at = time.monotonic()
        pynvml.nvmlInit()
        self.survey = Survey(time.monotonic() - began_at, pynvml.nvmlSystemGetDriverVersion(), [])
        self._handles: list[tuple[GpuFacts, Any]] = []
        self._sampled_us = time.time_ns() // 1000
        for index in range(pynvml.nvmlDeviceGetCount()):
            self.survey.gpus.append(gpu := GpuFacts(index, 0.0))
            began_at = time.monotonic()
            handle = _ask(gpu, "handle", pynvml.nvmlDeviceGetHandleByIndex, index)
            gpu.open_s = time.monotonic() - began_at
            if handle is not None:
                self._handles.append((gpu, handle))
                _read_fixed_facts(gpu, handle)

    def measure(self) -> None:
        since_us, self._sampled_us = self._sampled_us, time.time_ns() // 1000
        for gpu, handle in self._handles:
            self._read_memory_and_lists(gpu, handle)
            self._time(gpu, "utilisation", pynvml.nvmlDeviceGetUtilizationRates, handle)
            self._time(gpu, "power", pynvml.nvmlDeviceGetPowerUsage, handle)
            for sample in self._time(gpu, "activity", pynvml.nvmlDeviceGetProcessUtilization, handle, since_us) or ():
                self.survey.samples += 1
                if not is_possible_sample(sample):
                    self.survey.impossible_samples += 1
                    continue
                gpu.sampled_pids.add(sample.pid)
                self.survey.unlisted_samples += not any(sample.pid in pids for pids in gpu.pids.values())
        processes = sum(len(gpu.listed_bytes) for gpu in self.survey.gpus)
        self.survey.most_processes = max(self.survey.most_processes, processes)

    def _read_memory_and_lists(self, gpu: GpuFacts, handle: Any) -> None:
        if newer := self._time(gpu, "memory v2", pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2):
            gpu.used_v2_bytes, gpu.reserved_bytes = newer.used, newer.reserved
        if older := self._time(gpu, "memory v1", pynvml.nvmlDeviceGetMemoryInfo, handle):
            gpu.used_v1_bytes = older.used
        gpu.listed_bytes = {}
        for kind in LIST_KINDS:
            call = getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses")
            entries = self._time(gpu, "process list", call, handle) or ()
            gpu.listed_bytes |= {entry.pid: entry.usedGpuMemory or 0 for entry in entries}
            # A process that has just ended still has samples, so PIDs are kept.
            gpu.pids[kind] = sorted({*gpu.pids.get(kind, ()), *(entry.pid for entry in entries)})

    def _time(self, gpu: GpuFacts, name: str, call: Callable[..., Any], *arguments: object) -> Any:
        if errors.GPU_IS_LOST in gpu.errors.values():
            return None  # Calling again with the handle of a lost GPU can crash.
        began_at = time.monotonic()
        answer = _ask(gpu, name, call, *arguments)
        self.survey.calls_s.setdefault(name, []).append(time.monotonic() - began_at)
        return answer


def _read_fixed_facts(gpu: GpuFacts, handle: Any) -> None:
    mode = _ask(gpu, "persistence mode", pynvml.nvmlDeviceGetPersistenceMode, handle)
    gpu.has_persistence_mode = None if mode is None else bool(mode)
    gpu.minor_number = _ask(gpu, "minor number", pynvml.nvmlDeviceGetMinorNumber, handle)
    gpu.is_partitioned = bool((_ask(gpu, "MIG", pynvml.nvmlDeviceGetMigMode, handle) or [0])[0])
    if events := _ask(gpu, "Xids", pynvml.nvmlEventSetCreate):
        _ask(gpu, "Xids", pynvml.nvmlDeviceRegisterEvents, handle, pynvml.nvmlEventTypeXidCriticalError, events)
    fields = _ask(gpu, "recovery advice", pynvml.nvmlDeviceGetFieldValues, handle, [RECOVERY_FIELD])
    if fields and fields[0].nvmlReturn:
        gpu.errors["recovery advice"] = fields[0].nvmlReturn


def _ask(gpu: GpuFacts, name: str, call: Callable[..., Any], *arguments: object) -> Any:
    try:
        return call(*arguments)
    except Exception as error:
        gpu.errors[name] = errors.error_code(error)
        return None


def main() -> None:
    surveyor, has_ended = Surveyor(), False
    while not has_ended:
        began_at = time.monotonic()
        surveyor.measure()
        pause_s = max(_ROUND_EVERY_S, _PAUSE_FACTOR * (time.monotonic() - began_at))
        has_ended = bool(select.select([sys.stdin], [], [], pause_s)[0])
    surveyor.measure()
    print(msgspec.json.encode(surveyor.survey).decode(), flush=True)
    pynvml.nvmlShutdown()


if __name__ == "__main__":
    main()
