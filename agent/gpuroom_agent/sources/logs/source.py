"""A log as a source."""

from collections.abc import Iterable

from msgspec import Struct, structs

from gpuroom_agent.sources.logs.sample import ParseNotes, Sample, cannot_read
from gpuroom_core.text import printable
from gpuroom_core.tracking.events import DeviceList, Event, MemorySample, ProcessList
from gpuroom_core.units import HOUR_S, format_bytes
from gpuroom_core.wire.report import MAX_GPUS, Device


class OutOfOrderError(Exception):
    """A GPU's sample is older than its previous one."""


class _LoggedGpu(Struct):
    position: int
    label: str
    device: Device
    last_at: float
    total_bytes: int = 0
    gap_s: float = 0.0  # between its last two samples
    shift_s: float = 0.0  # added to its times, after the clock has gone back
    had_processes: bool = False


class LogSource:
    """Each poll gives one row. Each GPU has its own timeline, so a log may list all of one GPU before the next."""

    def __init__(self, samples: Iterable[Sample], notes: ParseNotes) -> None:
        self._samples, self._notes = iter(samples), notes
        self._gpus: dict[str, _LoggedGpu] = {}
        self._now = 0.0

    def now(self) -> float:
        return self._now

    def poll(self, timeout_s: float) -> list[Event] | None:
        """Raises OutOfOrderError, or GpuroomError if the log cannot be used."""
        sample = next(self._samples, None)
        if sample is None:
            return None
        gpu = self._gpus.get(sample.gpu) or self._add_gpu(sample)
        at, used_bytes = sample.at + gpu.shift_s, sample.used_bytes
        if at < gpu.last_at:
            at = self._after_clock_change(gpu, at)
        gpu.gap_s = at - gpu.last_at
        gpu.last_at = self._now = at
        events: list[Event] = [MemorySample(at, gpu.position, used_bytes)]
        if (sample.total_bytes != gpu.total_bytes or used_bytes > gpu.total_bytes) and self._resize(gpu, sample):
            events.insert(0, self._device_list(at))
        if sample.processes is not None or gpu.had_processes:
            gpu.had_processes = sample.processes is not None
            events.append(ProcessList(at, gpu.position, used_bytes, sample.processes))
        return events

    def close(self) -> None:
        pass

    def _add_gpu(self, first: Sample) -> _LoggedGpu:
        position = len(self._gpus)
        if position == MAX_GPUS:
            raise cannot_read(f"It names more than {MAX_GPUS} GPUs, the limit. Split it, or check --columns.")
        name = printable(first.name.strip(), 100) if first.name else None
        device = Device(f"log-{position}", int(first.gpu) if first.gpu.isdecimal() else 0, name)
        gpu = self._gpus[first.gpu] = _LoggedGpu(position, printable(first.gpu, 100), device, first.at)
        return gpu

    def _resize(self, gpu: _LoggedGpu, sample: Sample) -> bool:
        """Returns whether the GPU's size has changed."""
        if sample.used_bytes > sample.total_bytes * 1.05 or sample.reserved_bytes >= sample.total_bytes:
            used, total = format_bytes(sample.used_bytes), format_bytes(sample.total_bytes)
            raise cannot_read(f"GPU {gpu.label} uses {used} of a total of {total}. Check --total and --columns.")
        # A total that is the sum of used and free varies a little, because both are rounded.
        if abs(sample.total_bytes - gpu.total_bytes) <= gpu.total_bytes // 100:
            return False
        gpu.total_bytes = sample.total_bytes
        gpu.device = structs.replace(gpu.device, total_bytes=sample.total_bytes, reserved_bytes=sample.reserved_bytes)
        return True

    def _device_list(self, at: float) -> DeviceList:
        gpus = self._gpus.values()
        return DeviceList(at, [gpu.device for gpu in gpus], [None] * len(gpus), labels=[gpu.label for gpu in gpus])

    def _after_clock_change(self, gpu: _LoggedGpu, at: float) -> float:
        """`nvidia-smi` writes local time, which goes back by an hour when summer time ends."""
        on_the_hour = (at - gpu.shift_s) % HOUR_S <= 2 * gpu.gap_s
        if not (on_the_hour and 0 < at + HOUR_S - gpu.last_at <= 2 * gpu.gap_s):
            raise OutOfOrderError
        self._notes.note("The clock went back by an hour, as when summer time ends. Times run on across that.")
        gpu.shift_s += HOUR_S
        return at + HOUR_S
