"""Take readings from NVML, and work around its quirks. A reading that fails is None, never 0."""

import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import pynvml

from gpuroom_agent.drivers.nvidia import errors
from gpuroom_agent.drivers.nvidia.frequent_calls import Memory, MemoryCall, ProcessListCall
from gpuroom_core.text import printable
from gpuroom_core.units import MAX_BYTES
from gpuroom_core.wire.faults import Fault
from gpuroom_core.wire.report import MAX_NAME_CHARS, UNKNOWN_UUID, Device, Vitals

T = TypeVar("T")

# These have no memory of their own: DGX Spark and the Jetson boards.
_UNIFIED_MODELS = re.compile(r"\b(GB10|nvgpu|Tegra|Jetson|Xavier|Orin|Thor)\b")
# On these, the operating system manages the GPU's memory. They are named for drivers that do not give the NUMA node.
_NUMA_MODELS = re.compile(r"\bG[HB][23]00\b")
_COMPUTE_MODES = {1: "exclusive_process", 2: "prohibited", 3: "exclusive_process"}
RECOVERY_FIELD = 230
LIST_KINDS = ("Compute", "MPSCompute", "Graphics")
_MAX_PID = 2**22
_NO_INSTANCE = 2**32 - 1
_MAX_CLOCK_ERROR_US = 2_000_000


class RawXid(NamedTuple):
    address: int  # of the GPU's handle. The GPU may be lost, so never call with that handle.
    gpu_instance_id: int | None
    code: int


class Driver:
    def __init__(self, before_call: Callable[[], None] = lambda: None) -> None:
        """`before_call` lets the caller time single calls, so that many slow calls are not taken for one hang."""
        if not hasattr(pynvml, "nvmlMemory_v2"):
            raise errors.HiddenBinding
        pynvml.nvmlInit()
        self._before_call = before_call
        self.missing_readings: dict[str, Fault] = {}
        self.version = _text(self.ask(None, pynvml.nvmlSystemGetDriverVersion))
        # These drivers use a longer struct than the binding, so every entry after the first is garbage.
        self.garbles_lists = bool((found := re.match(r"535\.(\d+)", self.version or "")) and 43 <= int(found[1]) < 86)
        self.process_lists = ProcessListCall()
        self._events = self.ask("Xid events", pynvml.nvmlEventSetCreate)

    def close(self) -> None:
        self.ask(None, pynvml.nvmlShutdown)

    def ask(self, reading: str | None, call: Callable[..., Any], *arguments: object) -> Any:
        """Make a call that may fail, and return None if it does. If `reading` is given, record the failure."""
        try:
            return self.call(call, *arguments)
        except Exception as error:  # The binding also raises other errors, for example on a garbled name.
            if reading:
                self.missing_readings[reading] = errors.fault_of(error)
            return None

    def call(self, call: Callable[..., T], *arguments: object) -> T:
        self._before_call()
        return call(*arguments)

    def count(self) -> int:
        return int(pynvml.nvmlDeviceGetCount())

    def open(self, index: int) -> "NvmlDevice":
        return NvmlDevice(self, self.call(pynvml.nvmlDeviceGetHandleByIndex, index), index)

    def listen_for_xids(self, gpu: "NvmlDevice") -> None:
        if self._events is not None:
            kind = pynvml.nvmlEventTypeXidCriticalError
            self.ask("Xid events", pynvml.nvmlDeviceRegisterEvents, gpu.handle, kind, self._events)

    def next_xid(self) -> RawXid | None:
        """It does not call `before_call`, so another thread can use it."""
        if self._events is None:
            return None
        try:
            event = pynvml.nvmlEventSetWait_v2(self._events, 0)
        except Exception:
            return None
        instance_id = None if event.gpuInstanceId == _NO_INSTANCE else event.gpuInstanceId
        return RawXid(_address(event.device), instance_id, int(event.eventData) % 2**31)


class NvmlDevice:
    """One GPU or MIG instance, with a handle that worked."""

    def __init__(self, driver: Driver, handle: Any, index: int, mig_index: int | None = None) -> None:
        self.handle, self.address, self._driver, self._ask = handle, _address(handle), driver, driver.ask
        self._memory_call = MemoryCall(handle, 2)
        self._memory: Memory | None = None  # the last figures that were possible
        self._busy_since_us = 0
        try:
            uuid = _text(driver.call(pynvml.nvmlDeviceGetUUID, handle))
        except Exception as error:
            if not errors.is_refusal(error):
                raise
            uuid, driver.missing_readings["UUIDs"] = None, errors.fault_of(error)
        self.device = Device(uuid or f"{UNKNOWN_UUID}{index}-{mig_index}", index, mig_index=mig_index)

    def describe(self) -> None:
        """Read the properties that never change."""
        device = self.device
        device.name = _text(self._ask("names", pynvml.nvmlDeviceGetName, self.handle))
        device.unified = bool(_UNIFIED_MODELS.search(device.name or ""))
        numa_node = self._ask(None, lambda: pynvml.nvmlDeviceGetNumaNodeId(self.handle))
        device.is_numa_node = _if_in_range(numa_node, 2**20) is not None or bool(_NUMA_MODELS.search(device.name or ""))
        if device.mig_index is None:
            device.pci_bus_id = _text(self._ask(None, lambda: pynvml.nvmlDeviceGetPciInfo(self.handle).busId))
            device.minor_number = _if_in_range(self._ask(None, pynvml.nvmlDeviceGetMinorNumber, self.handle), 2**20)

    def is_unchanged(self) -> bool:
        """Whether the handle still means the same device, after a renumbering or a change of MIG mode."""
        uuid = _text(self._ask(None, pynvml.nvmlDeviceGetUUID, self.handle))
        return uuid == self.device.known_uuid and self._is_partitioned() == self.device.partitioned

    def _is_partitioned(self) -> bool:
        mode = self._ask(None, pynvml.nvmlDeviceGetMigMode, self.handle) if self.device.mig_index is None else None
        return bool(mode and mode[0])

    def instances(self) -> list["NvmlDevice"]:
        self.device.partitioned = self._is_partitioned()
        if not self.device.partitioned:
            return []
        found: dict[object, NvmlDevice] = {}
        for position in range(min(self._ask("MIG", pynvml.nvmlDeviceGetMaxMigDeviceCount, self.handle) or 0, 64)):
            if handle := self._ask(None, pynvml.nvmlDeviceGetMigDeviceHandleByIndex, self.handle, position):
                # Compute instances of one GPU instance share its memory, which must count once.
                gpu_instance_id = _if_in_range(self._ask(None, pynvml.nvmlDeviceGetGpuInstanceId, handle), 2**20)
                if gpu := self._ask("MIG", NvmlDevice, self._driver, handle, self.device.index, position):
                    gpu.device.gpu_instance_id = gpu_instance_id
                    found.setdefault(gpu.device.uuid if gpu_instance_id is None else gpu_instance_id, gpu)
        return list(found.values())

    def has_nvlink_to(self, other: "NvmlDevice") -> bool:
        nvlink = pynvml.NVML_P2P_CAPS_INDEX_NVLINK
        return bool(self._ask(None, pynvml.nvmlDeviceGetP2PStatus, self.handle, other.handle, nvlink) == 0)

    def memory(self) -> Memory | None:
        """Raises if the GPU is broken. Returns None if the driver refuses the reading or gives impossible figures."""
        try:
            memory = self._memory_call.read()
        except Exception as error:
            return self._memory_after(error)
        if memory is not self._memory:
            total_bytes, reserved_bytes, used_bytes = memory
            if not 0 < total_bytes <= MAX_BYTES or used_bytes > total_bytes or (reserved_bytes or 0) >= total_bytes:
                self._driver.missing_readings["memory"] = Fault("impossible_figures")
                return None
            self._memory = memory
        return memory

    def _memory_after(self, error: Exception) -> Memory | None:
        # Some drivers for WSL2 always answer "unknown error" to version 2. If it has worked before, the GPU is broken.
        code = errors.error_code(error)
        is_broken = code == errors.GPU_IS_LOST or (code == errors.UNKNOWN and self._memory is not None)
        if self._memory_call.version == 2 and not is_broken:
            return self._memory_v1()
        if not errors.is_refusal(error):
            raise error
        if self.device.unified:
            return _host_memory()
        if not self.device.partitioned:
            self._driver.missing_readings["memory"] = errors.fault_of(error)
        return None

    def _memory_v1(self) -> Memory | None:
        """Version 1 counts the driver's reserve as used, so keep using it only if it works and version 2 does not."""
        newer, self._memory_call = self._memory_call, MemoryCall(self.handle, 1)
        memory: Memory | None = None
        try:
            memory = self._driver.call(self.memory)
        finally:
            if memory is None:
                self._memory_call = newer
        return memory

    def processes(self, kind: str) -> dict[int, int | None] | None:
        """The size of each process in the list of this kind, which is one of LIST_KINDS."""
        if self._driver.garbles_lists:
            self._driver.missing_readings["process lists"] = Fault("garbled_lists")
            return None
        max_bytes = self.device.total_bytes or MAX_BYTES
        for version in (3, 2):
            reading = "process lists" if (kind, version) == ("Compute", 2) else None
            if (entries := self._ask(reading, self._driver.process_lists.read, self.handle, kind, version)) is not None:
                # A process can have several entries, each with its whole use. Sorting keeps the largest.
                known = {pid: size for pid, size in sorted(entries) if size <= max_bytes}
                return {pid: known.get(pid) for pid, _ in entries if 0 < pid <= _MAX_PID}
        return None

    def busy_pids(self) -> set[int] | None:
        """The PIDs that used the GPU since the last call, or None if that is unknown."""
        # The clock can have been set back since the last call.
        since_us = self._busy_since_us if self._busy_since_us <= _latest_sample_us() else 0
        try:
            samples = self._driver.call(pynvml.nvmlDeviceGetProcessUtilization, self.handle, since_us)
        except Exception as error:
            return set() if errors.error_code(error) in (errors.NOT_FOUND, 0) else None
        samples = [sample for sample in samples if is_possible_sample(sample)]
        self._busy_since_us = max((sample.timeStamp for sample in samples), default=since_us)
        return {s.pid for s in samples if s.smUtil or s.memUtil or s.encUtil or s.decUtil}

    def vitals(self) -> Vitals:
        if self.device.mig_index is not None:
            return Vitals()
        ask, handle = self._ask, self.handle
        rates = None if self.device.partitioned else ask("utilisation", pynvml.nvmlDeviceGetUtilizationRates, handle)
        percent, memory_percent = (
            (_if_in_range(rates.gpu, 100), _if_in_range(rates.memory, 100)) if rates else (None, None)
        )
        milliwatts = _if_in_range(ask("power", pynvml.nvmlDeviceGetPowerUsage, handle), 10_000_000)
        uncorrected = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
        fields = ask(None, pynvml.nvmlDeviceGetFieldValues, handle, [RECOVERY_FIELD])
        return Vitals(
            utilization_ratio=None if percent is None else percent / 100,
            memory_utilization_ratio=None if memory_percent is None else memory_percent / 100,
            temperature_celsius=_if_in_range(ask("temperature", pynvml.nvmlDeviceGetTemperature, handle, 0), 200),
            power_watts=None if milliwatts is None else milliwatts / 1000,
            sm_clock_mhz=_if_in_range(ask(None, pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM), 10**5),
            memory_clock_mhz=_if_in_range(
                ask(None, pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_MEM), 10**5
            ),
            uncorrected_ecc_errors=_if_in_range(
                ask(None, pynvml.nvmlDeviceGetTotalEccErrors, handle, *uncorrected), 2**62
            ),
            compute_mode=_COMPUTE_MODES.get(ask("compute mode", pynvml.nvmlDeviceGetComputeMode, handle)),
            needs_recovery=bool(fields[0].value.uiVal) if fields and fields[0].nvmlReturn == 0 else None,
        )


def is_possible_sample(sample: Any) -> bool:
    """Drivers return junk among the utilisation samples. One time in the future would hide all later samples."""
    highest_percent = max(sample.smUtil, sample.memUtil, sample.encUtil, sample.decUtil)
    return bool(0 < sample.pid <= _MAX_PID and highest_percent <= 100 and sample.timeStamp <= _latest_sample_us())


def _latest_sample_us() -> int:
    return time.time_ns() // 1000 + _MAX_CLOCK_ERROR_US


def _if_in_range(value: int | None, maximum: int) -> int | None:
    return value if value is not None and 0 <= value <= maximum else None


def _text(value: object) -> str | None:
    return printable(value, MAX_NAME_CHARS // 2) if value and isinstance(value, str) else None


def _address(handle: Any) -> int:
    return int(pynvml.cast(handle, pynvml.c_void_p).value or 0)


def _host_memory() -> Memory:
    import psutil  # Imported late: it adds to the sampler's memory, and only unified-memory machines need it.

    ram = psutil.virtual_memory()
    return ram.total, None, ram.total - ram.available
