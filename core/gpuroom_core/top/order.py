"""Choose the rows of a whole cluster, and put them in order."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import TypeVar

from gpuroom_core.top.entries import GpuEntry, NodeEntry, ProcessEntry
from gpuroom_core.wire.top_api import TopSelection, TopSort

T = TypeVar("T")

# The position of a node, of a GPU on that node, and of a process on that GPU. A heading has only the first.
RowPlace = tuple[int, int | None, int | None]

_GPU_VALUES: dict[TopSort, Callable[[GpuEntry], float | None]] = {
    "memory": attrgetter("used_bytes"),
    "room": attrgetter("room_bytes"),
    "util": attrgetter("utilization_ratio"),
    "temp": attrgetter("temperature_celsius"),
    "power": attrgetter("power_watts"),
}
# With these, a GPU takes the place of its first process.
_PROCESS_VALUES: dict[TopSort, Callable[[ProcessEntry], float | None]] = {
    "time": lambda process: -process.started_at,
    "growth": attrgetter("growth_bytes_per_s"),
}


def ordered_rows(nodes: Sequence[NodeEntry], selection: TopSelection) -> list[RowPlace]:
    """`nodes` are sorted by name, and equal values stay in that order. Only the order by node has headings."""
    rows: list[RowPlace] = []
    if selection.sort == "node":
        for node_at in range(len(nodes))[:: -1 if selection.reverse else 1]:
            gpus = [(gpu_at, gpu) for gpu_at, gpu in enumerate(nodes[node_at].gpus) if _is_wanted(gpu, selection.user)]
            if gpus or selection.user is None:
                rows.append((node_at, None, None))
            for gpu_at, gpu in gpus:
                rows += _gpu_rows(node_at, gpu_at, gpu, selection)
        return rows
    wanted = [
        (node_at, gpu_at, gpu)
        for node_at, node in enumerate(nodes)
        for gpu_at, gpu in enumerate(node.gpus)
        if _is_wanted(gpu, selection.user)
    ]
    for place in _sorted(wanted, lambda place: _gpu_value(place[2], selection), reverse=selection.reverse):
        rows += _gpu_rows(*place, selection)
    return rows


def _is_wanted(gpu: GpuEntry, user: str | None) -> bool:
    return user is None or user in gpu.other_users or any(process.user == user for process in gpu.processes)


def _gpu_value(gpu: GpuEntry, selection: TopSelection) -> float | None:
    if value_of := _GPU_VALUES.get(selection.sort):
        return value_of(gpu)
    first = _process_order(gpu, selection)[:1]
    return _PROCESS_VALUES[selection.sort](gpu.processes[first[0]]) if first else None


def _gpu_rows(node_at: int, gpu_at: int, gpu: GpuEntry, selection: TopSelection) -> Iterator[RowPlace]:
    yield node_at, gpu_at, None
    for process_at in _process_order(gpu, selection) if selection.processes else ():
        yield node_at, gpu_at, process_at


def _process_order(gpu: GpuEntry, selection: TopSelection) -> list[int]:
    """The largest is first, unless the sort is by a value of processes."""
    processes = gpu.processes
    wanted = [at for at, process in enumerate(processes) if selection.user in (None, process.user)]
    if len(wanted) > 1:
        wanted.sort(key=lambda at: -(processes[at].used_bytes or 0))
        if value_of := _PROCESS_VALUES.get(selection.sort):
            return _sorted(wanted, lambda at: value_of(processes[at]), reverse=selection.reverse)
    return wanted


def _sorted(items: list[T], value_of: Callable[[T], float | None], *, reverse: bool) -> list[T]:
    """The highest value is first, or the lowest with `reverse`. An unknown value is always last."""
    sign = 1 if reverse else -1
    return sorted(items, key=lambda item: float("inf") if (value := value_of(item)) is None else sign * value)
