"""One GPU as an exporter shows it at one moment."""

from collections.abc import Sequence

from msgspec import Struct, structs

from gpuroom_agent.sources.exporters.labels import GpuIdentity
from gpuroom_agent.sources.exporters.metrics import Quantity
from gpuroom_core.units import MAX_BYTES
from gpuroom_core.wire.report import Device, ScheduledJob, Vitals

_SIZES: tuple[Quantity, ...] = ("used_bytes", "free_bytes", "reserved_bytes", "total_bytes")
# The rows of a MIG instance repeat these figures of the whole card.
_OF_THE_CARD: tuple[Quantity, ...] = ("temperature_celsius", "power_watts", "sm_clock_mhz", "memory_clock_mhz")


class ExportedGpu(Struct):
    identity: GpuIdentity
    figures: dict[Quantity, float] = {}
    jobs: list[ScheduledJob] = []

    def add(self, quantity: Quantity, value: float) -> None:
        """A GPU has a row for each of its jobs.

        Most versions repeat the GPU's figure in each. Newer ones give each pod's part, beside a row with the whole.
        """
        self.figures[quantity] = max(value, self.figures.get(quantity, value))

    def sizes_bytes(self) -> tuple[int, int | None] | None:
        """The total and the driver's reserve. dcgm-exporter has no total by default, and old versions no reserve."""
        used, free, reserved, total = map(self.figures.get, _SIZES)
        if used is not None and free is not None and used + free:
            if total is None:
                total = used + free + (reserved or 0)
            elif reserved is None and used + free < total:
                reserved = total - used - free
        if not total or not (reserved or 0) < total <= MAX_BYTES:
            return None
        return int(total), None if reserved is None else int(reserved)

    def vitals(self) -> Vitals:
        get, device = self.figures.get, self.identity.device
        if device.partition:
            return Vitals()  # AMD measures only the whole card. The first partition gets its figures, and the others 0.
        # GPU_UTIL does not work under MIG. The profiling counter is rounded, because it is not quite 0 at rest.
        ratio = None if device.mig_index is not None else get("utilization_ratio")
        if ratio is None and (engine_ratio := get("engine_ratio")) is not None:
            ratio = min(1.0, round(engine_ratio, 2))
        if device.mig_index is not None:
            return Vitals(ratio)
        return Vitals(
            ratio,
            get("memory_utilization_ratio"),
            _whole(get("temperature_celsius") or get("hotspot_celsius")),
            get("power_watts") or get("package_watts"),
            _whole(get("sm_clock_mhz")),
            _whole(get("memory_clock_mhz")),
            get("ecc_errors"),
        )


def with_mig_parents(gpus: Sequence[ExportedGpu]) -> list[ExportedGpu]:
    """By default, a GPU that is split has no rows of its own. Its memory is then the sum of its instances'."""
    instances: dict[str, list[ExportedGpu]] = {}
    for gpu in gpus:
        if gpu.identity.device.mig_index is not None:
            instances.setdefault(gpu.identity.card_uuid, []).append(gpu)
    others = [gpu for gpu in gpus if gpu.identity.device.uuid not in instances]
    own_rows = {gpu.identity.device.uuid: gpu for gpu in gpus} if instances else {}
    return others + [_parent(uuid, parts, own_rows.get(uuid)) for uuid, parts in instances.items()]


def _parent(uuid: str, parts: list[ExportedGpu], own_rows: ExportedGpu | None) -> ExportedGpu:
    first = parts[0].identity.device
    model = (first.name or "").rpartition(" MIG ")[0]
    device = Device(uuid, first.index, model, pci_bus_id=first.pci_bus_id, partitioned=True)
    figures = {name: value for name, value in parts[0].figures.items() if name in (*_OF_THE_CARD, "ecc_errors")}
    figures |= {
        name: sum(part.figures[name] for part in parts)
        for name in _SIZES
        if all(name in part.figures for part in parts)
    }
    if own_rows:
        return ExportedGpu(
            GpuIdentity(structs.replace(own_rows.identity.device, partitioned=True), uuid), figures | own_rows.figures
        )
    return ExportedGpu(GpuIdentity(device, uuid), figures)


def _whole(value: float | None) -> int | None:
    return None if value is None else round(value)
