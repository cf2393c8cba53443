"""Find the idle stretches and oversized jobs of one GPU, from what the tracker says about its jobs."""

from collections.abc import Iterable

from msgspec import Struct

from gpuroom_agent.analysis.fleet.place import Place
from gpuroom_agent.analysis.fleet.tally import Tally
from gpuroom_agent.sources.prometheus.source import NAMELESS_JOB
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.placement.card_sizes import smaller_gpu
from gpuroom_core.units import HOUR_S
from gpuroom_core.wire.report import Gpu, JobOnNode

# A shorter job can be a trial, or can have ended before it reached its full size.
_OVERSIZED_AFTER_S = HOUR_S


class _IdleStretch(Struct):
    place: Place
    end: float = 0.0
    idle_s: float = 0.0
    gpu_s: float = 0.0
    held_bytes: int = 0


class _JobSize(Struct):
    place: Place
    start: float
    end: float = 0.0
    used_s: float = 0.0
    peak_bytes: int = 0
    shared: bool = False


class Waste:
    def __init__(self, policy: AlertPolicy, share: float, tally: Tally) -> None:
        """`share` is the part of its card that the GPU is."""
        self._policy, self._share, self._tally = policy, share, tally
        self._idle: dict[str, _IdleStretch] = {}
        self._sizes: dict[str, _JobSize] = {}

    def observe(self, now: float, elapsed_s: float, node: str, gpu: Gpu) -> None:
        earlier, self._idle = self._idle, {}
        for allocation in gpu.allocations:
            job, share = allocation.job, self._share / len(gpu.allocations)
            self._tally.add_held(job, elapsed_s * share)
            if allocation.idle_s:
                others = [each.job for each in gpu.allocations if each is not allocation]
                stretch = earlier.pop(job.key, None) or _IdleStretch(Place(node, gpu.device, [job, *others]))
                stretch.gpu_s += (allocation.idle_s - stretch.idle_s) * share
                stretch.end, stretch.idle_s = now, allocation.idle_s
                stretch.held_bytes = max(stretch.held_bytes, gpu.used_bytes or 0)
                self._idle[job.key] = stretch
        self._end_idle(earlier.values())

    def observe_ended(self, node: str, records: Iterable[JobOnNode]) -> None:
        """A job's peak counts across gaps, because a card must hold all of the job."""
        for record, totals in ((each, gpu) for each in records if each.ended for gpu in each.gpus):
            key = record.id if record.job == NAMELESS_JOB else record.job.key
            size = self._sizes.setdefault(key, _JobSize(Place(node, totals.device, [record.job]), record.started_at))
            size.end, size.peak_bytes = record.seen_at, max(size.peak_bytes, totals.peak_bytes or 0)
            size.used_s += totals.seen_s - totals.idle_s
            size.shared |= totals.shared

    def interrupt(self) -> None:
        """A gap begins. Nothing shows that a job stays idle in it."""
        self._end_idle(self._idle.values())
        self._idle = {}

    def finish(self) -> None:
        for size in self._sizes.values():
            device = size.place.device
            model = device.name if device.mig_index is None else None
            smaller = smaller_gpu(size.peak_bytes, device.total_bytes or 0, model)
            if smaller and size.peak_bytes and size.used_s >= _OVERSIZED_AFTER_S and not size.shared:
                finding = size.place.finding("oversized", size.start, size.end, size.peak_bytes)
                finding.gpu_hours = round(size.used_s * self._share / HOUR_S, 2)
                finding.card_gib, finding.mig_profile = smaller.card_gib, smaller.mig_profile
                self._tally.add(finding)

    def _end_idle(self, stretches: Iterable[_IdleStretch]) -> None:
        for stretch in stretches:
            job = stretch.place.jobs[0]
            limits = self._policy.thresholds(stretch.place.node, job.user)
            # A scheduler keeps the whole GPU for its job, however little that holds.
            blocks_others = job != NAMELESS_JOB or stretch.held_bytes >= limits.idle_holder_bytes
            if blocks_others and stretch.idle_s >= limits.idle_holder_s and "idle_holder" not in limits.disabled:
                start = stretch.end - stretch.idle_s
                finding = stretch.place.finding("idle_holder", start, stretch.end, stretch.held_bytes)
                finding.gpu_hours = round(stretch.gpu_s / HOUR_S, 2)
                self._tally.add(finding)
