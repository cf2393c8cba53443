"""The text of a post-mortem: what happened, the evidence, and what to try."""

from collections.abc import Iterator, Sequence
from typing import Literal

from gpuroom_core.alerts.finding import name_process
from gpuroom_core.postmortem.final_usage import FINAL_S, FinalUsage
from gpuroom_core.tracking.shape import SHAPE_WORDS
from gpuroom_core.units import format_bytes, format_duration, format_growth
from gpuroom_core.wire.failure import Failure
from gpuroom_core.wire.report import Ending, Gpu
from gpuroom_core.xids import describe_xid

# More specific than a verdict. Each reason has its own advice.
Reason = Literal[
    "leak",
    "spike",
    "refused",
    "squeezed",
    "crowded",
    "too_big",
    "model_too_big",
    "did_not_fit",
    "fragmented",
    "bad_ordinal",
    "full_gpu",
    "finished",
    "host_ram",
    "shared_memory",
    "killed",
    "stopped",
    "never_ran",
    "broken_gpu",
    "faulty_program",
    "had_room",
    "full_but_level",
    "no_record",
]
KILLED = 137
STOP_SIGNALS = {129: "SIGHUP", 130: "SIGINT", 131: "SIGQUIT", 141: "SIGPIPE", 143: "SIGTERM"}
_SIGNALS = STOP_SIGNALS | {134: "SIGABRT", 135: "SIGBUS", KILLED: "SIGKILL", 139: "SIGSEGV"}

_USE_LESS_MEMORY = "Use a smaller batch, mixed precision or gradient checkpointing, or split the model over more GPUs."
_FIND_ROOM = (
    "Start it with `gpuroom run --mem SIZE -- COMMAND`, and a SIZE above its peak. "
    "That picks a GPU with room and hides the others."
)
_FIND_BURST = "Look at what the job did last: a change of phase, an evaluation, or one unusually large input."
_CAP_INPUT = "Cap the input size, evaluate without gradients, or lower the batch size to leave room for the burst."
_MORE_RAM = "Ask for more RAM (Slurm's --mem, a pod's memory limit), or use fewer data loader workers."
_DEFRAGMENT = "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which lets PyTorch reuse its scattered cache."
_CHECK_LOG = "The job's own error settles it: `gpuroom why --log FILE`."

# What happened, then what to try.
_TEXTS: dict[Reason, tuple[str, ...]] = {
    "leak": (
        "the job's memory crept up until the GPU was full",
        "Look for something kept from every step: a loss summed without .item() or .detach(), a list of outputs, or "
        "work that is queued faster than it is done.",
        "A smaller batch or a larger GPU only delays the end.",
    ),
    "spike": ("the job's memory burst after a steady run", _FIND_BURST, _CAP_INPUT),
    "refused": ("after a steady run, the job asked for more GPU memory than was left", _FIND_BURST, _CAP_INPUT),
    "squeezed": (
        "another process grew or arrived, and took the room that the job needed",
        "Ask that process's owner to start jobs with `gpuroom run`, which leaves room for those already there.",
        _FIND_ROOM,
    ),
    "crowded": ("other processes held the GPU memory that the job needed", _FIND_ROOM),
    "too_big": ("the job needs more memory than this GPU has: it filled it while starting", _USE_LESS_MEMORY),
    "model_too_big": (
        "the model leaves vLLM too little room for its KV cache",
        "Lower --max-model-len, raise --gpu-memory-utilization or --tensor-parallel-size, or use a quantised model.",
    ),
    "did_not_fit": (
        "the job ran out of GPU memory; with no recording, a leak or a burst cannot be told from a job that is too big",
        _USE_LESS_MEMORY,
        _FIND_ROOM,
    ),
    "fragmented": ("the job ran out of GPU memory through fragmentation: there was room, but not in one piece",),
    "bad_ordinal": (
        "the job asked for a GPU number that it cannot see, which has nothing to do with memory",
        "Count from 0 within CUDA_VISIBLE_DEVICES: with one GPU visible, it is cuda:0 whatever its number on the node.",
        "Check that the job's number of GPUs or ranks is no more than it is given.",
    ),
    "full_gpu": (
        "the job seems to have opened a full GPU while others had room; libraries use GPU 0 unless it is hidden",
        _FIND_ROOM,
    ),
    "finished": ("the job finished without an error",),
    "host_ram": ("the job ran out of the host's RAM, not of GPU memory", _MORE_RAM),
    "shared_memory": (
        "a data loader ran out of shared memory, not of GPU memory",
        "Enlarge /dev/shm (Docker's --shm-size or --ipc=host), or use fewer data loader workers.",
    ),
    "killed": (
        "the job was killed, which a full GPU does not do: the host ran out of RAM, or someone sent `kill -9`",
        "Look for 'Out of memory: Killed process' in `dmesg -T`, or for the job's state in `sacct`.",
        _MORE_RAM,
    ),
    "stopped": ("the job was told to stop, by a person, a closed terminal or a scheduler",),
    "never_ran": ("the command was not found or could not be run", "Check its path and its permissions."),
    "broken_gpu": ("the GPU failed under the job", "Run the job on another GPU, and `gpuroom doctor` on this node."),
    "faulty_program": (
        "the driver reported a fault in a program on this GPU, not a lack of memory",
        "Run it with CUDA_LAUNCH_BLOCKING=1 or compute-sanitizer to find the faulty call.",
    ),
    "had_room": ("the GPU had room when the job ended, though one large refused request would not show",),
    "full_but_level": ("the GPU was nearly full, but the recording does not show that this ended the job",),
    "no_record": ("there is no recording of the job's memory, and no known error to go by",),
}


def summary(reason: Reason, *, hedged: bool, crashed: bool) -> str:
    text = _TEXTS[reason][0]
    if hedged:
        text = f"most likely {text}" if crashed else f"it may have ended normally. If it crashed, most likely {text}"
    return f"{text[0].upper()}{text[1:]}."


def suggestions(reason: Reason, failure: Failure | None, *, confirm: bool) -> list[str]:
    found = list(_TEXTS[reason][1:])
    if failure and failure.fragmented and reason != "finished":
        found.insert(0, _DEFRAGMENT)
    return [*found, _CHECK_LOG] if confirm else found


def full_gpus(gpus: Sequence[Gpu]) -> list[Gpu]:
    return [gpu for gpu in gpus if (gpu.peak_bytes or 0) >= 0.9 * (gpu.device.usable_bytes or float("inf"))]


def evidence(
    ending: Ending | None, final: FinalUsage | None, status: int | None, failure: Failure | None, gpus: Sequence[Gpu]
) -> list[str]:
    found = list(_log_evidence(failure)) if failure else []
    if status is not None:
        found.append(f"It exited with status {status}{f' ({_SIGNALS[status]})' if status in _SIGNALS else ''}.")
    elif failure is None:
        found.append("Its exit status is unknown. `gpuroom run` records it.")
    if ending and final:
        found += _curve_evidence(ending, final)
    elif ending:
        process = ending.process
        found.append(f"It ran for {format_duration(process.age_s)}; its peak was {format_bytes(process.peak_bytes)}.")
    else:
        found += [
            f"GPU {gpu.device.label} holds {format_bytes(gpu.peak_bytes)} of {format_bytes(gpu.device.usable_bytes)}."
            for gpu in full_gpus(gpus)
        ]
    for xid in ending.recording.xids if ending and ending.recording else ():
        found.append(f"The driver reported {describe_xid(xid.code)} {format_duration(xid.ago_s)} before the end.")
    return found


def _log_evidence(failure: Failure) -> Iterator[str]:
    yield f"The log has this from {failure.source}: {failure.quote}"
    if failure.requested_bytes is not None:
        where = "" if failure.gpu is None else f" on its GPU {failure.gpu}"
        free = f", with {format_bytes(failure.free_bytes)} of {format_bytes(failure.total_bytes)} free"
        known = failure.free_bytes is not None and failure.total_bytes
        yield f"It asked for {format_bytes(failure.requested_bytes)}{where}{free if known else ''}."
    if failure.total_bytes and failure.others_bytes is not None:
        own = "" if failure.own_bytes is None else f"the job held {format_bytes(failure.own_bytes)} and "
        others = format_bytes(failure.others_bytes) if failure.others_bytes > failure.total_bytes / 50 else "little"
        yield f"By those figures, {own}other processes held {others}."
    if failure.fragmented:
        unused = format_bytes(failure.unallocated_bytes)
        yield f"PyTorch had {unused} reserved but unused, more than it asked for: that is fragmentation."


def _curve_evidence(ending: Ending, final: FinalUsage) -> Iterator[str]:
    process, notable_bytes = ending.process, final.usable_bytes / 50
    yield (
        f"At the end GPU {ending.device.label} was {final.full_ratio:.0%} full: "
        f"{format_bytes(final.full_bytes)} of {format_bytes(final.usable_bytes)}"
        + (f", of which the job held {format_bytes(final.own_bytes)}." if final.own_bytes else ".")
    )
    shape = f": {SHAPE_WORDS[final.shape]}" if final.shape and not final.starting else ""
    yield f"It ran for {format_duration(process.age_s)}{shape}."
    if process.growth:
        rate, seen = format_growth(process.growth.bytes_per_s), format_duration(process.growth.seen_s)
        yield f"Its memory had been rising by {rate} for at least {seen}."
    elif final.own_creep_bytes > notable_bytes and not final.starting:
        yield f"Its memory rose by {format_bytes(final.own_creep_bytes)} after its start."
    if final.own_jump_bytes > notable_bytes and not final.starting:
        yield f"In its last {FINAL_S:.0f} s it went {format_bytes(final.own_jump_bytes)} above its usual peak."
    if final.others_bytes > notable_bytes:
        rise = f", {format_bytes(final.others_rise_bytes)} of it new" * (final.others_rise_bytes > notable_bytes)
        main_neighbour = f", above all {name_process(final.main_neighbour.identity)}" if final.main_neighbour else ""
        yield f"Others held {format_bytes(final.others_bytes)}{rise}{main_neighbour}."
