"""Decide whether `run --retry` starts a job again, and with how much room."""

from typing import Literal

from msgspec import Struct

from gpuroom_core.placement.sizing import largest_mem_bytes, retry_size_bytes
from gpuroom_core.postmortem.case import Case
from gpuroom_core.postmortem.causes import CAUSES, MEMORY_VERDICTS, Cause
from gpuroom_core.postmortem.diagnosis import KILLED, STOP_SIGNALS
from gpuroom_core.postmortem.inside_usage import NOTABLE_RATIO
from gpuroom_core.postmortem.needed_size import needed_bytes
from gpuroom_core.wire.values import Confidence

NoRetry = Literal["status_zero", "stopped", "not_memory", "not_certain", "leak", "own_cap", "too_big"]


class Room(Struct):
    """The sizes on each GPU. The job list stores them, so fields may only be added."""

    asked_bytes: int
    usable_bytes: int  # of the GPU that the job had
    largest_usable_bytes: int  # of the largest GPU that this launch may use


class Retry(Struct):
    reason: Literal["met_limit", "room_taken", "asked_too_little", "gpu_too_small"]
    size_bytes: int | None  # the next `--mem`, or None for a whole GPU
    least_bytes: int  # a GPU that has less than this cannot help


def decide_retry(
    case: Case, cause: Cause, confidence: Confidence, peak_bytes: int | None, room: Room
) -> Retry | NoRetry:
    if refusal := _rule_out(case, cause, confidence):
        return refusal
    needed = needed_bytes(case, peak_bytes)
    if not case.met_limit_bytes and _was_alone(case, cause, room):
        needed = max(needed, room.usable_bytes + 1)
    elif not case.met_limit_bytes and CAUSES[cause][0] != "neighbour" and not _has_figures(case):
        needed = max(needed, room.asked_bytes)  # Nothing shows that the request was large enough.
    size_bytes = retry_size_bytes(room.asked_bytes, needed, room.largest_usable_bytes)
    if size_bytes is None:
        return "too_big"
    mem_bytes = size_bytes if size_bytes <= largest_mem_bytes(room.largest_usable_bytes) else None
    if needed > room.usable_bytes:
        return Retry("gpu_too_small", mem_bytes, needed)
    if case.met_limit_bytes:
        return Retry("met_limit", mem_bytes, needed)
    return Retry("room_taken" if needed < room.asked_bytes else "asked_too_little", mem_bytes, needed)


def _rule_out(case: Case, cause: Cause, confidence: Confidence) -> NoRetry | None:
    verdict = CAUSES[cause][0]
    # A script may have dealt with the error, and its work must not be done twice.
    if case.status == 0:
        return "status_zero"
    # The verdict can still name an OOM, if someone stops a job that hangs after it.
    if case.status in STOP_SIGNALS or cause == "stopped" or (case.status == KILLED and case.failure):
        return "stopped"
    if verdict == "unknown" or (verdict in MEMORY_VERDICTS and confidence == "low" and case.failure is None):
        return "not_certain"
    if verdict not in MEMORY_VERDICTS:
        return "not_memory"
    if verdict == "leak":
        return "leak"
    if case.failure and case.failure.met_own_limit and not case.met_limit_bytes:
        return "own_cap"
    return None


def _has_figures(case: Case) -> bool:
    return bool(case.failure and case.failure.requested_bytes)


def _was_alone(case: Case, cause: Cause, room: Room) -> bool:
    """Whether the job is known to have had its GPU to itself, so that only a larger GPU gives it more."""
    if CAUSES[cause][0] == "neighbour":
        return False
    failure, final, oom = case.failure, case.final, case.facts.oom
    if failure and failure.others_bytes is not None:
        others_bytes = failure.others_bytes - max(oom.sibling_bytes if oom else 0, final.sibling_bytes if final else 0)
    elif final:
        others_bytes = final.others_bytes
    else:
        return room.asked_bytes >= room.usable_bytes
    return others_bytes < room.usable_bytes * NOTABLE_RATIO
