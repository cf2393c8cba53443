"""Add up what a launched job does with each of its GPUs, for `gpuroom job`."""

from collections.abc import Collection

from msgspec import structs

from gpuroom_core.tracking.gpu_use import MAX_STEP_S, GpuUseMeter, measure_use
from gpuroom_core.wire.report import Gpu, JobGpu, Process


class JobUse:
    def __init__(self, given_uuids: Collection[str | None], started_at: float) -> None:
        self._given_uuids, self._started_at = given_uuids, started_at
        self._meters: dict[str, GpuUseMeter] = {}
        self._counted_at: dict[str, float] = {}

    def observe(self, at: float, gpu: Gpu, running: list[Process], own: list[Process], *, has_ended: bool) -> None:
        """`own` also has the job's processes that have just ended."""
        uuid, given = gpu.device.uuid, gpu.device.uuid in self._given_uuids
        if not (given or own):
            return
        meter = self._meters.get(uuid) or self._meters.setdefault(uuid, GpuUseMeter(JobGpu(gpu.device, given)))
        step_s, self._counted_at[uuid] = at - self._counted_at.get(uuid, self._started_at if given else at), at
        # A launch does not have its GPUs to itself. So what cannot be seen to be this job's can be another job's.
        is_unclear = not running and (gpu.processes is None or measure_use(gpu, [], 0).holds)
        if gpu.used_bytes is not None and 0 <= step_s <= MAX_STEP_S and not (has_ended or is_unclear):
            meter.count(measure_use(gpu, running, at - self._started_at), step_s)
        for process in own:
            meter.note_peak(process.peak_bytes)

    def totals(self) -> list[JobGpu]:
        return [structs.replace(meter.totals) for meter in list(self._meters.values())]
