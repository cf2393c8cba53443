"""Cap PyTorch's allocator, so that all of the job's processes on a GPU stay within `--mem` together."""

from __future__ import annotations

from _thread import allocate_lock
from time import monotonic, sleep
from typing import Any

from gpuroom_probe.limits import assumed_context_bytes, read_limits, set_cap
from gpuroom_probe.records import Guard
from gpuroom_probe.shares import Share, Shares, own_part_bytes
from gpuroom_probe.visible_gpus import visible_as

# The driver's list can be some seconds old, so it is compared only with an allocator that has not changed for so long.
_STEADY_S = 4.0
# An older PyTorch may open a context on a GPU to cap it, and every rank would then take memory on every GPU.
_CAPS_WITHOUT_CONTEXT_SINCE = (2, 14)
# A peer lowers its cap within two samples, unless it is suspended or never releases the GIL.
_WAIT_FOR_PEERS_S, _ASK_PEERS_EVERY_S = 2.0, 0.01


class _Gpu:
    def __init__(self, name: str, mem_bytes: int, total_bytes: int) -> None:
        self.name, self.mem_bytes, self.total_bytes = name, mem_bytes, total_bytes
        self.outside_bytes = assumed_context_bytes(mem_bytes)  # what the process holds beside the allocator
        self.reserved_bytes, self.is_used = 0, False
        self.changes, self.changed_at = 0, 0.0
        self.own_ratio: float | None = None  # the cap that the job has set
        self.allowed_ratio = 1.0
        self.set_ratio: float | None = None


class AllocatorLimit:
    def __init__(self, torch: Any, probe_folder: str) -> None:
        self._torch, self._probe_folder, self._lock = torch, probe_folder, allocate_lock()
        self._gpus: list[_Gpu] = []

    def start(self) -> None:
        """Call it as CUDA starts, before the job's first allocation."""
        set_cap("PyTorch", self._start)

    def adjust(self) -> None:
        """Follow the job's other processes, and the memory that this one takes outside the allocator."""
        with Guard("adjusting the cap of --limit"), self._lock:
            self._exchange()

    def _exchange(self) -> list[Share]:
        others = self._apply()
        # In this order, a new peer learns all that this process took while it still had the higher cap.
        for index, gpu in enumerate(self._gpus):
            self._measure(index, gpu)
        held_bytes = {gpu.name: gpu.reserved_bytes + gpu.outside_bytes for gpu in self._gpus if gpu.is_used}
        self._shares.publish(held_bytes, others)
        return others

    def _join_others(self) -> None:
        """Wait until the job's other processes have seen this one. Of two that start together, at least one waits.

        A peer has then left room for it. And what each has published is current, and not memory that it has just freed.
        """
        self._shares.publish({}, [])
        deadline = monotonic() + _WAIT_FOR_PEERS_S
        while any(not share.knows_us for share in self._exchange()) and monotonic() < deadline:
            sleep(_ASK_PEERS_EVERY_S)

    def _start(self) -> str:
        native, limits = self._torch._C, read_limits()
        self._shares, self._set_ratio = Shares(self._probe_folder), native._cuda_setMemoryFraction
        for index in range(native._cuda_getDeviceCount()):
            # A job that chooses another GPU than it was given is capped there too.
            mem_bytes, _ = limits.get(visible_as(index), min(limits.values()))
            self._gpus.append(
                _Gpu(visible_as(index), mem_bytes, self._torch.cuda.get_device_properties(index).total_memory)
            )
        version = tuple(int(part) for part in self._torch.version.__version__.split(".")[:2])
        self._caps_unused = version >= _CAPS_WITHOUT_CONTEXT_SINCE or len(self._gpus) == 1
        if self._caps_unused and hasattr(native, "_cuda_getMemoryFraction"):
            for index, gpu in enumerate(self._gpus):
                ratio = native._cuda_getMemoryFraction(index)  # PYTORCH_CUDA_ALLOC_CONF can set it.
                gpu.own_ratio = ratio if ratio < 1 else None
        self._given_gpu_count = len(limits)
        self._join_others()
        native._cuda_setMemoryFraction = self._set_for_job
        return _state_of(self._gpus[0])

    def _set_for_job(self, ratio: float, index: int) -> None:
        """Takes the place of the function behind `set_per_process_memory_fraction`. The lower cap counts."""
        if not 0 <= index < len(self._gpus):
            self._set_ratio(ratio, index)  # PyTorch raises its own error.
            return
        with self._lock:
            gpu = self._gpus[index]
            gpu.own_ratio = ratio
            self._apply()
        set_cap("PyTorch", lambda: _state_of(gpu))

    def _measure(self, index: int, gpu: _Gpu) -> None:
        reserved, now = self._torch._C._cuda_memoryStats(index)["reserved_bytes"]["all"], monotonic()
        changes = reserved["allocated"] + reserved["freed"]
        if changes != gpu.changes:
            gpu.reserved_bytes, gpu.is_used, gpu.changes, gpu.changed_at = reserved["current"], True, changes, now
        elif gpu.is_used and now > gpu.changed_at + _STEADY_S:
            listed_bytes = self._shares.listed_bytes(gpu.name, after=gpu.changed_at + _STEADY_S)
            if listed_bytes is not None and listed_bytes > gpu.reserved_bytes:
                gpu.outside_bytes = listed_bytes - gpu.reserved_bytes

    def _apply(self) -> list[Share]:
        """Returns the other processes that the caps allow for."""
        others = self._shares.read_others()
        for index, gpu in enumerate(self._gpus):
            if gpu.mem_bytes < gpu.total_bytes:  # A job that has the whole GPU needs no cap.
                own_bytes = gpu.reserved_bytes + gpu.outside_bytes
                part_bytes = own_part_bytes(gpu.name, gpu.mem_bytes, own_bytes, others, self._given_gpu_count)
                gpu.allowed_ratio = max(2**20, part_bytes - gpu.outside_bytes) / gpu.total_bytes
            ratio = gpu.allowed_ratio if gpu.own_ratio is None else min(gpu.own_ratio, gpu.allowed_ratio)
            if ratio != gpu.set_ratio and (self._caps_unused or gpu.is_used or gpu.own_ratio is not None):
                self._set_ratio(ratio, index)
                gpu.set_ratio = ratio
        return others


def _state_of(gpu: _Gpu) -> str:
    if gpu.own_ratio is None or gpu.own_ratio == gpu.allowed_ratio:
        return "capped"
    return "own_cap" if gpu.own_ratio < gpu.allowed_ratio else "lowered"
