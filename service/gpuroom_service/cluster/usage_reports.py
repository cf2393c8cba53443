"""What to tell each group about a period: its usage, its OOMs and its largest waste."""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import sqlalchemy as sa

from gpuroom_core.job_report.gpus import WATCHED_RATIO
from gpuroom_core.placement.card_sizes import smaller_gpu
from gpuroom_core.wire.api import UsageBy, UsageLine
from gpuroom_core.wire.job_report import UsageGroup
from gpuroom_service.cluster.ooms import count_ooms, find_ooms
from gpuroom_service.store.usage import Filters, sum_job_usage, sum_usage

_JOBS_NAMED = 3
_NOTABLE_GPU_HOURS = 0.05
_HOURS = tuple(name for name in UsageLine.__struct_fields__ if name.endswith("_hours"))
_SIZES = ("peak_bytes", "gpu_total_bytes")


def usual_grouping(connection: sa.Connection, span: tuple[float, float], wanted: Filters) -> UsageBy:
    for by in ("account", "namespace"):
        if any(line.name for line in sum_job_usage(connection, by, span, wanted)):
            return by
    return "user"


def report_on_groups(
    connection: sa.Connection, by: UsageBy, span: tuple[float, float], wanted: Filters
) -> list[UsageGroup]:
    """`by` is "user", "account" or "namespace"."""
    groups = {line.name: UsageGroup(line) for line in sum_usage(connection, by, span, wanted)}
    ooms = find_ooms(connection, span, wanted)
    # The peak of a job that ran out of memory is not what it needed, and neither is that of the others in its array.
    died = {*ooms, *(name.partition("_")[0] for name in ooms if name)}
    for name, counts in count_ooms(ooms.values(), by).items():
        if name in groups or name is not None:
            groups.setdefault(name, UsageGroup(UsageLine(name, 0.0, None, None, None))).ooms = counts
    idle, oversized = defaultdict[str | None, list[UsageLine]](list), defaultdict[str | None, list[UsageLine]](list)
    for job in _with_whole_arrays(sum_job_usage(connection, "job", span, wanted)):
        if by != "user" and (by == "namespace") != (job.namespace is not None):
            continue
        name = getattr(job, by)
        if (job.idle_gpu_hours or 0) >= _NOTABLE_GPU_HOURS:
            idle[name] = heapq.nlargest(_JOBS_NAMED, [*idle[name], job], key=lambda line: line.idle_gpu_hours or 0)
        if job.name not in died and _is_oversized(job):
            oversized[name] = heapq.nlargest(_JOBS_NAMED, [*oversized[name], job], key=lambda line: line.gpu_hours)
    for name, group in groups.items():
        group.idle_jobs, group.oversized_jobs = idle[name], oversized[name]
    return list(groups.values())


def _with_whole_arrays(jobs: Iterable[UsageLine]) -> Iterator[UsageLine]:
    """A thousand small tasks are one request, and can be the largest waste."""
    arrays: dict[str, UsageLine] = {}
    for job in jobs:
        if (task := re.fullmatch("([0-9]+)_[0-9]+", job.name or "")) is None:
            yield job
        elif (whole := arrays.setdefault(task[1], job)) is job:
            job.name, job.utilization_ratio = task[1], None
        else:
            for name in (*_HOURS, *_SIZES):
                known = [value for value in (getattr(whole, name), getattr(job, name)) if value is not None]
                setattr(whole, name, (max if name in _SIZES else sum)(known) if known else None)
    yield from arrays.values()


def _is_oversized(job: UsageLine) -> bool:
    """The size of a job says nothing if it did no work, or if much of its time had no readings."""
    used, watched = job.used_gpu_hours or 0, (job.used_gpu_hours or 0) + (job.idle_gpu_hours or 0)
    if used < _NOTABLE_GPU_HOURS or watched < WATCHED_RATIO * (job.allocated_gpu_hours or 0):
        return False
    if not (job.peak_bytes and job.gpu_total_bytes):
        return False
    return smaller_gpu(job.peak_bytes, job.gpu_total_bytes, None) is not None
