"""What to ask for next time. Advice is given only from what was measured."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpuroom_core.job_report.gpus import mean
from gpuroom_core.placement.card_sizes import smaller_gpu
from gpuroom_core.placement.sizing import as_mem_flag, size_to_ask_bytes
from gpuroom_core.postmortem.outcome import is_gpu_oom
from gpuroom_core.text import counted
from gpuroom_core.units import MINUTE_S, format_bytes
from gpuroom_core.wire.job_report import JobGpuView, JobReport

_LOW_UTILIZATION_RATIO = 0.3
_HARDLY_USED_IDLE_RATIO = 0.9
_NORMAL_ENDS = {"finished", "ended"}
# A job can take this long to load its data, so a shorter one says little about its use of the GPUs.
_STARTUP_S = 5 * MINUTE_S


def advise(report: JobReport, gpus: Sequence[JobGpuView]) -> list[str]:
    """`gpus` are the job's, or for an array those of its most demanding task."""
    # After an OOM the peak is not what the job needed, and the post-mortem has the advice.
    if is_gpu_oom(report.cause) or report.is_partial or not gpus:
        return []
    used = [gpu for gpu in gpus if gpu.worked is not False]
    used = [gpu for gpu in used if not _was_hardly_used(report, gpu)] or used
    advice = [*_fewer_gpus(report, gpus, used), *_smaller_card(report, used), *_busier(report, used)]
    ends = {job.state for job in report.tasks or [report]}
    if advice and ends & {"running", "unknown"}:
        advice.append("These are its figures so far. A later phase, such as an evaluation, may need more.")
    elif advice and ends - _NORMAL_ENDS:
        advice.append("It did not run to its end, so a whole run may need more.")
    elif not advice and ends <= {*_NORMAL_ENDS, "running"} and all(gpu.worked and gpu.peak_bytes for gpu in gpus):
        advice.append("Its GPUs fit its use, so ask for the same.")
    if "time_limit" in ends:
        advice.insert(0, "Ask for more time with `--time`, or save checkpoints and continue in another job.")
    return advice


def _was_hardly_used(report: JobReport, gpu: JobGpuView) -> bool:
    duration_s = report.duration_seconds or 0
    return duration_s >= _STARTUP_S and (gpu.idle_seconds or 0) >= _HARDLY_USED_IDLE_RATIO * duration_s


def _fewer_gpus(report: JobReport, gpus: Sequence[JobGpuView], used: Sequence[JobGpuView]) -> Iterator[str]:
    if not used:
        yield (
            f"It did no work on {'its GPU' if len(gpus) == 1 else f'any of its {len(gpus)} GPUs'}. If it needs no GPU, "
            "ask for none. Otherwise, check that the program finds the GPU, as with `torch.cuda.is_available()`."
        )
    elif len(used) < len(gpus):
        yield (
            f"Ask for {counted(len(used), 'GPU')}, not {len(gpus)}: {_count_flag(report, gpus, used)}. "
            "A program uses more GPUs only if it is written and started for that."
        )


def _count_flag(report: JobReport, gpus: Sequence[JobGpuView], used: Sequence[JobGpuView]) -> str:
    if report.kind == "job":
        return f"`--count {len(used)}`"
    if report.kind == "pod":
        return f"lower its GPU limit to {len(used)}"
    by_node = Counter(gpu.node for gpu in used)
    if len(set(by_node.values())) > 1:
        return f"`--gpus={len(used)}`"
    nodes = f"--nodes={len(by_node)} " if len({gpu.node for gpu in gpus}) > 1 else ""
    return f"`{nodes}--gres=gpu:{max(by_node.values())}`"


def _smaller_card(report: JobReport, used: Sequence[JobGpuView]) -> Iterator[str]:
    if not used or not all(gpu.peak_bytes and gpu.total_bytes for gpu in used):
        return
    peak_bytes, card = max(gpu.peak_bytes or 0 for gpu in used), min(used, key=lambda gpu: gpu.total_bytes or 0)
    had = f"Its peak was {format_bytes(peak_bytes)} of {format_bytes(card.total_bytes)}."
    smaller = smaller_gpu(peak_bytes, card.total_bytes or 0, None if card.is_mig_instance else card.name)
    if smaller and report.kind == "job":
        yield f"{had} With `--mem {as_mem_flag(size_to_ask_bytes(peak_bytes))}`, other jobs can use the rest."
        return
    choices = [f"a card with {smaller.card_gib} GiB"] if smaller and smaller.card_gib else []
    # A process can use only one MIG instance, and instances cannot reach each other's memory.
    if smaller and smaller.mig_profile and len(used) == 1:
        choices.append(f"a MIG slice {smaller.mig_profile}")
    if choices:
        is_busy = (mean(gpu.utilization_ratio for gpu in used) or 0) >= 2 * _LOW_UTILIZATION_RATIO
        yield " ".join(
            [
                f"{had} Ask for {' or '.join(choices)}, if your cluster has one.",
                *["It kept the GPU busy, so it may run more slowly there."] * is_busy,
                *["An exporter misses short peaks, so try one run there first."] * bool(report.exporter),
            ]
        )


def _busier(report: JobReport, used: Sequence[JobGpuView]) -> Iterator[str]:
    ratio = mean(gpu.utilization_ratio for gpu in used)
    if ratio is None or ratio >= _LOW_UTILIZATION_RATIO or (report.duration_seconds or 0) < _STARTUP_S:
        return
    yield (
        f"The {'GPU that it used was' if len(used) == 1 else 'GPUs that it used were'} busy for only {ratio:.0%} of "
        f"the time. Look for a slow data loader or a long pause{', or try fewer GPUs' if len(used) > 1 else ''}."
    )
