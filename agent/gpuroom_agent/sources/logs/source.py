"""A log as a source."""

from collections.abc import Iterable, Iterator

from msgspec import Struct, structs

from gpuroom_agent.sources.logs.sample import TOO_MANY_GPUS, ParseNotes, Sample, cannot_read, quoted
from gpuroom_agent.sources.logs.sizes import NAME_THE_UNIT
from gpuroom_agent.sources.logs.timeline import follow_times
from gpuroom_core.text import printable
from gpuroom_core.tracking.events import DeviceList, DeviceUnreadable, Event, MemorySample, ProcessList
from gpuroom_core.units import MIB, TIB, format_bytes
from gpuroom_core.wire.report import MAX_GPUS, Device

_SAMPLES_PER_POLL = 2048
# No GPU or MIG instance is outside these sizes, so a total that is has been read in the wrong unit.
_MIN_TOTAL_BYTES, _MAX_TOTAL_BYTES = 300 * MIB, 2 * TIB
_TWO_DEVICES = (
    "If the file joins two logs, split it there. If several GPUs take turns in rows that do not name them, pass --gpus."
)


class _LoggedGpu(Struct):
    position: int
    label: str
    device: Device
    checked: Sample  # the latest sample whose size and names were checked
    had_processes: bool = False


class LogSource:
    """Each poll gives the events of one row, or the memory samples of many. A hole is a DeviceUnreadable."""

    def __init__(self, samples: Iterable[Sample], notes: ParseNotes) -> None:
        self._gpus: dict[str, _LoggedGpu] = {}
        self._now = 0.0
        self._polls = self._read(follow_times(samples, notes))

    def now(self) -> float:
        return self._now

    def poll(self, timeout_s: float) -> list[Event] | None:
        """Raises OutOfOrderError, or GpuroomError if the log cannot be used."""
        events = next(self._polls, None)
        if events and isinstance(events[-1], MemorySample | ProcessList):
            self._now = events[-1].at
        return events

    def close(self) -> None:
        pass

    def _read(self, samples: Iterable[Sample]) -> Iterator[list[Event]]:
        gpus, plain = self._gpus, list[Event]()
        for sample in samples:
            gpu, used_bytes = gpus.get(sample.gpu), sample.used_bytes or 0
            if gpu:
                checked = gpu.checked
                if (
                    used_bytes > sample.total_bytes
                    or sample.total_bytes != checked.total_bytes
                    or sample.name != checked.name
                    or sample.device_id != checked.device_id
                ):
                    _check(gpu, sample)
                if sample.processes is None and not (sample.after_hole or gpu.had_processes):
                    plain.append(MemorySample(sample.at, gpu.position, used_bytes))
                    if len(plain) == _SAMPLES_PER_POLL:
                        yield plain
                        plain = []
                    continue
            if plain:
                yield plain
                plain = []
            yield from self._read_row(gpu, sample, used_bytes)
        yield plain
        for gpu in gpus.values():
            if not _MIN_TOTAL_BYTES <= gpu.checked.total_bytes <= _MAX_TOTAL_BYTES:
                raise cannot_read(
                    f"GPU {gpu.label} would have a total of {format_bytes(gpu.checked.total_bytes)}, which no GPU has.",
                    f"Check --total and --columns. {NAME_THE_UNIT}",
                )

    def _read_row(self, gpu: _LoggedGpu | None, sample: Sample, used_bytes: int) -> Iterator[list[Event]]:
        at, events = sample.at, list[Event]()
        if gpu is None:
            gpu = self._add_gpu(sample)
            labels = [each.label for each in self._gpus.values()]
            devices = [each.device for each in self._gpus.values()]
            events.append(DeviceList(at, devices, [None] * len(devices), labels=labels))
        elif sample.after_hole:
            yield [DeviceUnreadable(gpu.position, None)]
        events.append(MemorySample(at, gpu.position, used_bytes))
        if sample.processes is not None or gpu.had_processes:
            gpu.had_processes = sample.processes is not None
            events.append(ProcessList(at, gpu.position, used_bytes, sample.processes))
        yield events

    def _add_gpu(self, first: Sample) -> _LoggedGpu:
        position = len(self._gpus)
        if position == MAX_GPUS:
            raise cannot_read(TOO_MANY_GPUS)
        name = printable(first.name.strip(), 100) if first.name else None
        index = int(first.gpu) if first.gpu.isdecimal() else 0
        device = Device(f"log-{position}", index, name, first.total_bytes, first.reserved_bytes)
        gpu = self._gpus[first.gpu] = _LoggedGpu(position, printable(first.gpu, 100), device, first)
        _check(gpu, first)
        return gpu


def _check(gpu: _LoggedGpu, sample: Sample) -> None:
    """Refuse figures that cannot be one GPU's."""
    total_bytes, first_total_bytes, checked = sample.total_bytes, gpu.device.total_bytes or 0, gpu.checked
    # The figures are rounded, and a total that is the sum of used and free varies a little.
    if (sample.used_bytes or 0) > total_bytes * 1.005 or sample.reserved_bytes >= total_bytes:
        raise cannot_read(
            f"In line {sample.line}, GPU {gpu.label} uses {format_bytes(sample.used_bytes)} of a total of",
            f"{format_bytes(total_bytes)}. Check --total. If the columns are not what they are called, such as used",
            "and total exchanged, give their true names with --columns.",
        )
    for before, after in ((checked.name, sample.name), (checked.device_id, sample.device_id)):
        if _is_known(before) and _is_known(after) and _plain(before) != _plain(after):
            change = f"from {quoted(before or '')} to {quoted(after or '')}"
            raise cannot_read(f"In line {sample.line}, GPU {gpu.label} changes {change}.", _TWO_DEVICES)
    if abs(total_bytes - first_total_bytes) > first_total_bytes / 50:
        raise cannot_read(
            f"In line {sample.line}, the total of GPU {gpu.label} changes from {format_bytes(first_total_bytes)} to",
            f"{format_bytes(total_bytes)}. If the columns are not what they are called, such as memory.free taken",
            "for the total, give their true names with --columns.",
            _TWO_DEVICES,
        )
    gpu.checked = structs.replace(
        sample,
        name=sample.name if _is_known(sample.name) else checked.name,
        device_id=sample.device_id if _is_known(sample.device_id) else checked.device_id,
    )


def _is_known(name: str | None) -> bool:
    return _plain(name) not in ("", "n/a", "err!") and not _plain(name).startswith("[")


def _plain(name: str | None) -> str:
    return "".join((name or "").lower().split())
