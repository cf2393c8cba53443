"""Read a device's three process lists as one, and say which processes are at work."""

from collections.abc import Callable

from gpuroom_agent.drivers.nvidia.nvml import LIST_KINDS, NvmlDevice
from gpuroom_agent.sampler.messages import NvmlProcess
from gpuroom_core.units import MIB

_OTHER_KINDS = LIST_KINDS[1:]
_EMPTY_LISTS_EVERY_S = 30.0
_UNEXPLAINED_BYTES = 16 * MIB


class ProcessLister:
    """The MPS and graphics lists are usually empty, and cost as much as the compute list. So an empty one is read again
    only if other processes compute, if more memory is unexplained, or after half a minute.
    """

    def __init__(self, gpu: NvmlDevice) -> None:
        self._gpu = gpu
        self._compute_pids: set[int] = set()
        self._kinds_in_use: list[str] = []
        self._all_read_at, self._unlisted_bytes = -_EMPTY_LISTS_EVERY_S, 0
        self._busy: dict[int, bool] = {}
        self._earlier_pids: set[int] = set()

    def read(self, now: float, used_bytes: int, after_call: Callable[[], bool]) -> list[NvmlProcess] | None:
        """`after_call` returns whether the device still works."""
        compute = self._gpu.processes("Compute")
        if not after_call() or compute is None:
            return None
        merged = {pid: NvmlProcess(pid, size, True, False, self._busy.get(pid)) for pid, size in compute.items()}
        kinds_in_use = self._add_lists(merged, self._kinds_in_use, after_call)
        unlisted_bytes = used_bytes - sum([entry.used_bytes or 0 for entry in merged.values()])
        if (
            now - self._all_read_at >= _EMPTY_LISTS_EVERY_S
            or compute.keys() != self._compute_pids
            or unlisted_bytes > self._unlisted_bytes + _UNEXPLAINED_BYTES
        ):
            kinds_in_use += self._add_lists(
                merged, [k for k in _OTHER_KINDS if k not in self._kinds_in_use], after_call
            )
            unlisted_bytes = used_bytes - sum(entry.used_bytes or 0 for entry in merged.values())
            self._all_read_at, self._compute_pids, self._unlisted_bytes = now, set(compute), max(0, unlisted_bytes)
        elif 0 <= unlisted_bytes < self._unlisted_bytes:
            self._unlisted_bytes = unlisted_bytes
        self._kinds_in_use = kinds_in_use
        return list(merged.values())

    def read_activity(self, processes: list[NvmlProcess], utilization_ratio: float | None) -> None:
        """Set `busy` where it is known. Later lists repeat it."""
        pids = {entry.pid for entry in processes}
        busy_pids = (self._gpu.busy_pids() if pids else None) or set()
        only_ended_were_busy = busy_pids and busy_pids <= self._earlier_pids - pids
        # If the samples name no listed process, they can have another namespace's PIDs, or those of an MPS server.
        if busy_pids & pids or only_ended_were_busy or utilization_ratio == 0:
            self._busy = {pid: pid in busy_pids for pid in pids}
        else:
            self._busy = dict.fromkeys(pids, True) if utilization_ratio is not None and len(pids) == 1 else {}
        self._earlier_pids = pids
        for entry in processes:
            entry.busy = self._busy.get(entry.pid)

    def _add_lists(self, merged: dict[int, NvmlProcess], kinds: list[str], after_call: Callable[[], bool]) -> list[str]:
        """Returns the kinds that have processes. Each entry is the process's whole use, so sizes are never added."""
        in_use = []
        for kind in kinds:
            sizes = self._gpu.processes(kind) or {}
            for pid, size_bytes in sizes.items():
                entry = merged.setdefault(pid, NvmlProcess(pid, None, busy=self._busy.get(pid)))
                if size_bytes is not None:
                    entry.used_bytes = max(entry.used_bytes or 0, size_bytes)
                if kind == "Graphics":
                    entry.graphics = True
                else:
                    entry.compute = entry.mps_client = True
            in_use += [kind] if sizes else []
            if not after_call():
                break
        return in_use
