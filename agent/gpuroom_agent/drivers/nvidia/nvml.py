"""Take readings from NVML, and work around its quirks. A reading that fails is None, never 0."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import pynvml

from gpuroom_agent.drivers.nvidia import errors
from gpuroom_agent.sampler.messages import NvmlProcess
from gpuroom_core.text import printable
from gpuroom_core.units import MAX_BYTES
from gpuroom_core.wire.faults import Fault
from gpuroom_core.wire.report import MAX_NAME_CHARS, UNKNOWN_UUID, Device, Vitals

_UNIFIED_MODELS = ("GB10",)
_COMPUTE_MODES = {1: "exclusive_process", 2: "prohibited", 3: "exclusive_process"}
_RECOVERY_FIELD = 230
_MAX_PID = 2**22


class Memory(NamedTuple):
    total_bytes: int
    reserved_bytes: int | None
    used_bytes: int


class Driver:
    def __init__(self) -> None:
        if not hasattr(pynvml, "nvmlMemory_v2"):
            raise errors.HiddenBinding
        pynvml.nvmlInit()
        self.missing_readings: dict[str, Fault] = {}
        self.version = _text(self.ask(None, pynvml.nvmlSystemGetDriverVersion))
        self._events = self.ask("Xid events", pynvml.nvmlEventSetCreate)

    def close(self) -> None:
        self.ask(None, pynvml.nvmlShutdown)

    def ask(self, reading: str | None, call: Callable[..., Any], *arguments: object) -> Any:
        """Make a call that may fail, and return None if it does. If `reading` is given, record the failure."""
        try:
            return call(*arguments)
        except Exception as error:  # The binding also raises other errors, for example on a garbled name.
            if reading:
                self.missing_readings[reading] = errors.fault_of(error)
            return None

    def count(self) -> int:
        return int(pynvml.nvmlDeviceGetCount())

    def open(self, index: int) -> "NvmlDevice":
        return NvmlDevice(self, pynvml.nvmlDeviceGetHandleByIndex(index), index)

    def lists_are_garbled(self) -> bool:
        """These drivers use a longer struct than the binding, so every entry after the first is garbage."""
        found = re.match(r"535\.(\d+)", self.version or "")
        return found is not None and 43 <= int(found[1]) < 86

    def listen_for_xids(self, gpu: "NvmlDevice") -> None:
        if self._events is not None:
            kind = pynvml.nvmlEventTypeXidCriticalError
            self.ask("Xid events", pynvml.nvmlDeviceRegisterEvents, gpu.handle, kind, self._events)

    def next_xid(self) -> tuple[int, int] | None:
        """The address of the GPU's handle, and the Xid code. The GPU may be lost, so never call with that handle."""
        event = None if self._events is None else self.ask(None, pynvml.nvmlEventSetWait_v2, self._events, 0)
        return None if event is None else (_address(event.device), int(event.eventData) % 2**31)


class NvmlDevice:
    """One GPU or MIG instance, with a handle that worked."""

    def __init__(self, driver: Driver, handle: Any, index: int, mig_index: int | None = None) -> None:
        self.handle, self.address, self._driver, self._ask = handle, _address(handle), driver, driver.ask
        self._memory_version: int | None = pynvml.nvmlMemory_v2
        self._busy_since_us = 0
        try:
            uuid = _text(pynvml.nvmlDeviceGetUUID(handle))
        except Exception as error:
            if not errors.is_refusal(error):
                raise
            uuid, driver.missing_readings["UUIDs"] = None, errors.fault_of(error)
        self.device = Device(uuid or f"{UNKNOWN_UUID}{index}-{mig_index}", index, mig_index=mig_index)

    def describe(self) -> None:
        """Read the properties that never change."""
        device = self.device
        device.name = _text(self._ask("names", pynvml.nvmlDeviceGetName, self.handle))
        device.unified = any(model in (device.name or "") for model in _UNIFIED_MODELS)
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
                gpu_instance_id = self._ask(None, pynvml.nvmlDeviceGetGpuInstanceId, handle)
                if gpu := self._ask("MIG", NvmlDevice, self._driver, handle, self.device.index, position):
                    found.setdefault(gpu.device.uuid if gpu_instance_id is None else gpu_instance_id, gpu)
        return list(found.values())

    def has_nvlink_to(self, other: "NvmlDevice") -> bool:
        nvlink = pynvml.NVML_P2P_CAPS_INDEX_NVLINK
        return bool(self._ask(None, pynvml.nvmlDeviceGetP2PStatus, self.handle, other.handle, nvlink) == 0)

    def memory(self) -> Memory | None:
        """Raises if the GPU is broken. Returns None if the driver refuses the reading or gives impossible figures."""
        try:
            info = pynvml.nvmlDeviceGetMemoryInfo(self.handle, self._memory_version)
        except Exception as error:
            if self._memory_version and errors.error_code(error) not in (errors.GPU_IS_LOST, errors.UNKNOWN):
                return self._memory_v1()
            if not errors.is_refusal(error):
                raise
            if self.device.unified:
                return _host_memory()
            if not self.device.partitioned:
                self._driver.missing_readings["memory"] = errors.fault_of(error)
            return None
        total_bytes, used_bytes = info.total, info.used
        reserved_bytes = info.reserved if self._memory_version else None
        if not 0 < total_bytes <= MAX_BYTES or used_bytes > total_bytes or (reserved_bytes or 0) >= total_bytes:
            self._driver.missing_readings["memory"] = Fault("impossible_figures")
            return None
        return Memory(total_bytes, reserved_bytes, used_bytes)

    def _memory_v1(self) -> Memory | None:
        """Version 1 counts the driver's reserve as used, so keep using it only if it works and version 2 does not."""
        self._memory_version, memory = None, None
        try:
            memory = self.memory()
        finally:
            if memory is None:
                self._memory_version = pynvml.nvmlMemory_v2
        return memory

    def processes(self) -> list[NvmlProcess] | None:
        """The three process lists, merged. Each entry is the process's whole use, so sizes are never added."""
        if self._driver.lists_are_garbled():
            self._driver.missing_readings["process lists"] = Fault("garbled_lists")
            return None
        merged: dict[int, NvmlProcess] = {}
        for kind in ("Compute", "MPSCompute", "Graphics"):
            entries = self._read_process_list(kind)
            if entries is None and kind == "Compute":
                return None
            for entry in entries or ():
                if not 0 < entry.pid <= _MAX_PID:
                    continue
                process = merged.setdefault(entry.pid, NvmlProcess(entry.pid, None))
                size_bytes = entry.usedGpuMemory
                if size_bytes is not None and size_bytes <= (self.device.total_bytes or MAX_BYTES):
                    process.used_bytes = max(process.used_bytes or 0, size_bytes)
                process.compute |= kind != "Graphics"
                process.graphics |= kind == "Graphics"
        return list(merged.values())

    def _read_process_list(self, kind: str) -> Any:
        for version in ("v3", "v2"):
            reading = "process lists" if (kind, version) == ("Compute", "v2") else None
            call = getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_{version}", None)
            if call and (entries := self._ask(reading, call, self.handle)) is not None:
                return entries
        return None

    def busy_pids(self) -> set[int] | None:
        """The PIDs that used the GPU since the last call, or None if that is unknown."""
        try:
            samples = pynvml.nvmlDeviceGetProcessUtilization(self.handle, self._busy_since_us)
        except Exception as error:
            return set() if errors.error_code(error) in (errors.NOT_FOUND, 0) else None
        self._busy_since_us = max((sample.timeStamp for sample in samples), default=self._busy_since_us)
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
        fields = ask(None, pynvml.nvmlDeviceGetFieldValues, handle, [_RECOVERY_FIELD])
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


def _if_in_range(value: int | None, maximum: int) -> int | None:
    return value if value is not None and 0 <= value <= maximum else None


def _text(value: object) -> str | None:
    return printable(value, MAX_NAME_CHARS // 2) if value and isinstance(value, str) else None


def _address(handle: Any) -> int:
    return int(pynvml.cast(handle, pynvml.c_void_p).value or 0)


def _host_memory() -> Memory:
    import psutil  # Imported late: it adds to the sampler's memory, and only unified-memory machines need it.

    ram = psutil.virtual_memory()
    return Memory(ram.total, None, ram.total - ram.available)
