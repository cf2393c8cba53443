"""`run --retry`: after an attempt, say whether there will be another, and make the request for it."""

import math

from msgspec import Struct, structs

from gpuroom.backends.local_node import read_once
from gpuroom.launch.job_end import JobEnd
from gpuroom.launch.run_options import Request
from gpuroom.launch.selection import Selection, SelectionOptions
from gpuroom.launch.visibility import allowed
from gpuroom_core.placement.choice import excluded
from gpuroom_core.placement.room import node_capacity
from gpuroom_core.placement.sizing import as_mem_flag
from gpuroom_core.postmortem.retry import NoRetry, Retry, Room, decide_retry
from gpuroom_core.units import MAX_DURATION_S, MIB, Size, parse_size
from gpuroom_core.wire import api
from gpuroom_core.wire.claim import PlacementRequest
from gpuroom_core.wire.report import Gpu, Reading

_WHOLE_GPU = Size(card_ratio=1.0)
_WHY_NOT: dict[NoRetry, str] = {
    "status_zero": "it exited with status 0. In a script, `set -eo pipefail` passes on the status of a failed program",
    "stopped": "it was told to stop",
    "not_memory": "a lack of room on the GPU did not end it",
    "not_certain": "nothing shows for certain that GPU memory ended it",
    "leak": "it leaks, and more room would only delay the end",
    "own_cap": "it met a limit that it sets itself, and more room does not raise that limit",
    "too_big": "it needs more memory than any GPU that it may use here",
}
_WHY = {
    "met_limit": "The job met its limit",
    "room_taken": "Another process took the job's room",
    "asked_too_little": "The job needs more room than it had",
    "gpu_too_small": "The job needs a larger GPU",
}


class NextAttempt(Struct):
    """What to ask for. The job list stores it, so fields may only be added."""

    mem: str
    is_exclusive: bool
    size: Size | None  # what the job may use


class RetryPlan(Struct):
    following: NextAttempt | None = None
    message: str | None = None


def plan_retry(
    request: Request, selection: Selection, end: JobEnd | None, *, attempt: int, retries: int, was_told_to_end: bool
) -> RetryPlan:
    """`attempt` is the one that has ended."""
    # An OOM that the job has caught just before a good end needs no word either.
    if end and (end.cause == "finished" or (end.cause == "finished_after_error" and end.case.facts.oom)):
        return RetryPlan()
    decision: Retry | NoRetry = "not_certain"
    if was_told_to_end:
        decision = "stopped"
    elif end and (room := room_of(request, selection, end.node_gpus, end.case.gpu_label)):
        decision = decide_retry(end.case, end.cause, end.confidence, end.peak_bytes, room)
    if not isinstance(decision, Retry):
        return RetryPlan(None, f"--retry: The job is not started again, because {_WHY_NOT[decision]}.")
    if attempt > retries:
        return RetryPlan(None, f"--retry: The job is not started again, because attempt {attempt} was its last.")
    following = next_attempt_of(decision, request.size, is_exclusive=request.options.request.policy == "exclusive")
    asked = "a whole GPU" if following.size in (None, _WHOLE_GPU) else f"--mem {following.mem}"
    message = f"--retry: {_WHY[decision.reason]}, so attempt {attempt + 1} of {retries + 1} asks for {asked}."
    return RetryPlan(following, message)


def next_attempt_of(retry: Retry, size: Size | None, *, is_exclusive: bool) -> NextAttempt:
    """`size` and `is_exclusive` are those of the attempt that has failed."""
    if retry.size_bytes is None or (is_exclusive and size in (None, _WHOLE_GPU)):
        # Here `mem` only rules out the GPUs that are too small.
        return NextAttempt(f"{max(1, math.ceil(retry.least_bytes / MIB))}M", True, _WHOLE_GPU if size else None)
    mem = as_mem_flag(retry.size_bytes)
    return NextAttempt(mem, is_exclusive, parse_size(mem))


def request_for(following: NextAttempt, options: SelectionOptions) -> Request:
    policy = "exclusive" if following.is_exclusive else options.request.policy
    body = structs.replace(options.request, mem=following.mem, policy=policy)
    return Request(structs.replace(options, request=body, wait_s=options.wait_s or MAX_DURATION_S), following.size)


def room_of(request: Request, selection: Selection, node_gpus: list[Gpu], failed_label: str | None) -> Room | None:
    """None if the driver does not give the size of the job's GPUs."""
    given = [gpu for gpu in selection.answer.gpus if gpu.total_bytes]
    if not given:
        return None
    gpu = next((gpu for gpu in given if gpu.label == failed_label), min(given, key=_usable_bytes))
    if request.size:
        asked_bytes = min(request.size.bytes_on(gpu.total_bytes or 0), _usable_bytes(gpu))
    else:
        claimed = (claim.claimed_bytes for claim in gpu.claims if claim.id == selection.claim_id)
        asked_bytes = next(claimed, gpu.room_bytes or _usable_bytes(gpu))
    # A job of several GPUs needs the size on each of them.
    sizes_bytes = sorted(_allowed_sizes_bytes(request.options, selection, node_gpus), reverse=True)
    largest_bytes = max([min(map(_usable_bytes, given)), *sizes_bytes[len(given) - 1 :]])
    return Room(asked_bytes, _usable_bytes(gpu), largest_bytes)


def _allowed_sizes_bytes(options: SelectionOptions, selection: Selection, node_gpus: list[Gpu]) -> list[int]:
    uuids = frozenset(gpu.uuid for gpu in allowed(selection.seen, options.inherited))
    any_size = PlacementRequest(count=options.request.count, model=options.request.model, uuids=uuids)
    name = selection.answer.node or ""
    # A job can fail before its monitor has read the driver.
    node = node_capacity(name, Reading(node_gpus) if node_gpus else read_once(name), [], {})
    return [each.gpu.device.usable_bytes or 0 for each in node.gpus if not excluded(any_size, node, each)]


def _usable_bytes(gpu: api.GpuView) -> int:
    return (gpu.total_bytes or 0) - (gpu.reserved_bytes or 0)
