"""The few sentences that say what ended a job. They name at most two lines: the failure and the growth."""

from gpuroom_core.postmortem.case import Case
from gpuroom_core.postmortem.causes import CAUSES, MEMORY_VERDICTS, Cause
from gpuroom_core.postmortem.holder_words import describe_holder, describe_kinds, largest_holder
from gpuroom_core.postmortem.inside_usage import InsideUsage
from gpuroom_core.postmortem.taken_claim import describe_overrun, describe_own_claim, is_over_own_claim
from gpuroom_core.process_names import name_process
from gpuroom_core.text import printable
from gpuroom_core.tracking.climb import Climb
from gpuroom_core.units import GIB, MIB, MINUTE_S, format_bytes, format_duration, format_growth
from gpuroom_core.wire.failure import Failure

_PHASES = {"backward": " in the backward pass", "optimizer": " in the optimizer's step"}


def summary_sentences(case: Case, cause: Cause) -> list[str]:
    sentences = _cause_sentences(case, cause) + _claim_sentences(case, cause)
    if case.met_limit_bytes and cause != "own_limit":
        sentences.append(f"The job {_met_limit(case.met_limit_bytes)}.")
    return sentences + _part_of_limit(case)


def _part_of_limit(case: Case) -> list[str]:
    part_bytes, limit_bytes = case.failure.limit_bytes if case.failure else None, case.met_limit_bytes or 0
    # A CUDA context alone does not take this much of the limit.
    if not part_bytes or part_bytes >= min(0.6 * limit_bytes, limit_bytes - GIB):
        return []
    return [f"The job's processes share that limit, and this one could have {format_bytes(part_bytes)} of it."]


def _claim_sentences(case: Case, cause: Cause) -> list[str]:
    """Name the job that was over its claim, if that can have to do with the end."""
    claim = case.claim
    if claim and CAUSES[cause][0] == "neighbour" and not claim.overruns and is_over_own_claim(claim):
        used, claimed = format_bytes(claim.used_bytes), format_bytes(claim.claimed_bytes)
        return [f"This job held {used}, although it had claimed only {claimed}. So no room was kept for the rest."]
    if claim is None or not claim.overruns:
        return []
    if CAUSES[cause][0] == "neighbour" or cause == "signalled" or (CAUSES[cause][0] == "unknown" and case.status):
        return [describe_overrun(claim.overruns[0], claim.gpu_label), describe_own_claim(claim)]
    return []


def _met_limit(limit_bytes: int) -> str:
    return f"met its own limit: --limit keeps it within its --mem of {format_bytes(limit_bytes)}"


def _cause_sentences(case: Case, cause: Cause) -> list[str]:
    verdict, text = CAUSES[cause]
    if case.met_limit_bytes and cause == "own_limit":
        text = f"the job {_met_limit(case.met_limit_bytes)}"
    failure, text = case.failure, text.replace("{signal}", case.facts.sent_signal or "a signal")
    if verdict not in ("not_memory", "unknown") and (
        failure is None or failure.kind in ("gpu_oom_hint", "other_error")
    ):
        crashed = case.status is not None or failure is not None
        text = f"most likely {text}" if crashed else f"it may have ended normally. If it crashed, most likely {text}"
    sentence = f"{text[0].upper()}{text[1:]}." if not text.startswith("gpuroom") else f"{text}."
    if failure is None and (caught := case.facts.last_caught_oom) and verdict == "unknown":
        request = format_bytes(caught.requested_bytes)
        return [sentence, f"Earlier it caught an OOM{_where(caught)}, asking for {request}, and went on."]
    if failure is None:
        return [sentence, *_about_the_gpu(case, cause)]
    is_oom = failure.kind in ("gpu_oom", "no_batch_size") and (verdict in MEMORY_VERDICTS or verdict == "wrong_gpu")
    if is_oom and case.inside:
        return [_oom_headline(case, failure), *_inside_sentences(case, case.inside, cause, sentence)]
    if is_oom and (failure.location or failure.requested_bytes):
        if cause == "did_not_fit":
            sentence = "With no recording, a leak or a spike cannot be told from a job that is too big."
        return [_oom_headline(case, failure), sentence, *_about_the_gpu(case, cause)]
    where = _where(failure)
    if cause == "stopped" and failure.source == "Slurm":
        return [sentence, f"Slurm said: {printable(failure.quote, 200)}"]
    if cause in ("other_error", "finished_after_error") and failure.quote:
        return [sentence, f"The error{where} was: {printable(failure.quote, 200)}"]
    return [
        sentence,
        *([f"It failed{where}."] if where and cause != "stopped" else []),
        *_about_the_gpu(case, cause),
    ]


def _where(failure: Failure) -> str:
    rank = "" if failure.rank is None else f" in rank {failure.rank}"
    return rank + (f" at {failure.location.label}" if failure.location else "")


def _oom_headline(case: Case, failure: Failure) -> str:
    # The number in an error counts within the job's CUDA_VISIBLE_DEVICES, so it may not be the node's.
    own_number = "Out of GPU memory" if failure.gpu is None else f"Out of memory on the job's GPU {failure.gpu}"
    gpu = own_number if case.gpu_label is None else f"Out of memory on GPU {case.gpu_label}"
    request = f", asking for {format_bytes(failure.requested_bytes)}" if failure.requested_bytes else ""
    phase = _PHASES.get(case.inside.oom.phase or "", "") if case.inside else ""
    return f"{gpu}{_where(failure)}{request}{phase}."


def _inside_sentences(case: Case, inside: InsideUsage, cause: Cause, sentence: str) -> list[str]:
    holder = largest_holder(inside)
    named = [describe_holder(holder, with_line=cause == "leak")] if holder else []
    if cause == "leak":
        rise = [f"Allocated memory {describe_climb(inside.climb)}."] if inside.climb else []
        return [*named, *rise] if inside.growing else [sentence, *named, *rise]
    if cause == "claim_taken":
        return [sentence]
    if cause in ("crowded", "squeezed"):
        neighbour = case.final and case.final.main_neighbour
        whose = f", most of it {name_process(neighbour.identity)}" if neighbour else ""
        others = format_bytes(case.failure.others_bytes if case.failure else None)
        return [sentence, f"The job needed {format_bytes(inside.needed_bytes)}, and others held {others}{whose}."]
    if cause == "spike" and inside.oom.earlier_peak_bytes and inside.needed_bytes > 1.1 * inside.oom.earlier_peak_bytes:
        needed, earlier = format_bytes(inside.needed_bytes), format_bytes(inside.oom.earlier_peak_bytes)
        sentence = f"This step needed at least {needed}, and earlier steps at most {earlier}."
    elif cause == "spike":
        sentence = f"After a steady run, this step needed at least {format_bytes(inside.needed_bytes)}."
    return [sentence, *_about_the_gpu(case, cause), describe_kinds(inside), *named]


def _about_the_gpu(case: Case, cause: Cause) -> list[str]:
    if cause in ("crowded", "full_gpu") and case.ending is None:
        held = [(process, gpu) for gpu in case.full_gpus for process in gpu.processes or ()]
        largest = max(held, key=lambda each: each[0].used_bytes or 0, default=None)
        if not largest:
            return []
        process, gpu = largest
        return [
            f"On GPU {gpu.device.label}, {name_process(process.identity)} holds {format_bytes(process.used_bytes)}."
        ]
    if cause not in ("gpu_not_given", "ranks_on_one_gpu") or not case.gpus:
        return []
    given = ", ".join(gpu.device.label for gpu in case.gpus)
    return [f"It was given GPU {given}, and it ran out of memory on GPU {case.gpu_label}."]


def describe_climb(climb: Climb) -> str:
    is_fast = climb.bytes_per_s >= 20 * MIB and (climb.seen_s < 2 * MINUTE_S or climb.bytes_per_s > GIB / 10)
    rate = f"{format_bytes(climb.bytes_per_s)}/s" if is_fast else format_growth(climb.bytes_per_s)
    return f"rose by {rate} for {format_duration(climb.seen_s)}"
