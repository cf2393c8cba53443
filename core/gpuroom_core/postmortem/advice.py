"""What to try, for each cause. The first suggestion is the most useful one."""

import math
import re

from gpuroom_core.placement.sizing import as_mem_flag, largest_mem_bytes, retry_size_bytes, size_to_ask_bytes
from gpuroom_core.postmortem.case import Case
from gpuroom_core.postmortem.causes import CAUSES, MEMORY_VERDICTS, Cause
from gpuroom_core.postmortem.inside_usage import InsideUsage
from gpuroom_core.postmortem.library_advice import avoid_fragmentation, use_less_memory
from gpuroom_core.postmortem.needed_size import needed_bytes
from gpuroom_core.units import MAX_BYTES, format_bytes
from gpuroom_core.wire.run_facts import MODEL_KINDS, Holder
from gpuroom_core.wire.values import Confidence

_FIND_BURST = "Look at what the job did last: a change of phase, an evaluation, or one unusually large input."
_CAP_INPUT = "Cap the input size, evaluate without gradients, or lower the batch size to leave room for the burst."
_MORE_RAM = "Ask for more RAM (Slurm's --mem, a pod's memory limit), or use fewer data loader workers."
_FIND_KEPT = (
    "Look for something kept from every step: a loss summed without .item() or .detach(), a list of outputs, or work "
    "that is queued faster than it is done."
)
_LIMIT_OTHER_JOB = (
    "Ask the other job's owner to give it a larger --mem, or to add --limit, which keeps a job within its --mem. "
    "An admin can make --limit the default."
)
_FIXED_ADVICE: dict[Cause, tuple[str, ...]] = {
    "refused": (_FIND_BURST, _CAP_INPUT),
    "own_processes": ("Start fewer processes on one GPU, or give the job more GPUs with `gpuroom run -n`.",),
    "bad_ordinal": (
        "Count from 0 within CUDA_VISIBLE_DEVICES: with one GPU visible, it is cuda:0 whatever its number on the node.",
        "Check that the job's number of GPUs or ranks is no more than it is given.",
    ),
    "gpu_not_given": (
        "Do not set CUDA_VISIBLE_DEVICES in the job or in its scripts. gpuroom has set it, and cuda:0 is then the "
        "first GPU that the job was given.",
    ),
    "ranks_on_one_gpu": (
        "Let each process choose its own GPU before it uses CUDA, as in torch.cuda.set_device(local_rank).",
        'Load checkpoints with map_location="cpu", because torch.load restores tensors to the GPU that saved them.',
    ),
    "finished_after_error": (
        "Check the job's results. In a shell script, `set -eo pipefail` passes on the status of a program that fails.",
    ),
    "host_ram": (_MORE_RAM,),
    "shared_memory": ("Enlarge /dev/shm (Docker's --shm-size or --ipc=host), or use fewer data loader workers.",),
    "killed": (
        "Check the host's RAM: look for 'Killed process' in `dmesg -T`, or at the job's state in `sacct`.",
        _MORE_RAM,
    ),
    "never_ran": ("Check its path and its permissions.",),
    "broken_gpu": ("Run the job on another GPU, and `gpuroom doctor` on this node.",),
    "faulty_program": ("Run it with CUDA_LAUNCH_BLOCKING=1 or compute-sanitizer to find the faulty call.",),
}


def list_advice(case: Case, cause: Cause, confidence: Confidence) -> list[str]:
    failure, found = case.failure, [*_advice_for(case, cause)]
    if failure and failure.fragmented and CAUSES[cause][0] in MEMORY_VERDICTS:
        found.insert(
            len(found) if cause in ("leak", "crowded", "squeezed", "claim_taken") else 0, avoid_fragmentation(failure)
        )
    if case.met_limit_bytes:
        if cause != "leak":
            found.insert(0, _raise_limit(case, case.met_limit_bytes))
    elif failure and failure.met_own_limit and CAUSES[cause][0] in MEMORY_VERDICTS:
        limit = (
            f"Raise the job's limit of {format_bytes(failure.limit_bytes)} "
            f"(torch.cuda.set_per_process_memory_fraction): the GPU had {format_bytes(failure.free_bytes)} free."
        )
        found.insert(len(found) if cause == "leak" else 0, limit)
    if confidence != "high" and failure is None and not case.log_was_read:
        found.append("The job's own error shows the cause for certain: `gpuroom why --log FILE`.")
    return found


def _raise_limit(case: Case, limit_bytes: int) -> str:
    needed, usable_bytes = (
        needed_bytes(case, case.ending.process.peak_bytes if case.ending else None),
        case.usable_bytes,
    )
    need = f"It needs more than {format_bytes(limit_bytes)}"
    if needed > limit_bytes * 1.1:
        need = f"It needs at least {format_bytes(needed)}"
    size_bytes = retry_size_bytes(limit_bytes, needed, usable_bytes or MAX_BYTES)
    if size_bytes is None:
        return f"{need}, which is more than this GPU has. So a larger --mem helps only on a larger GPU."
    larger = (
        "a whole GPU, with --exclusive and no --mem"
        if size_bytes == usable_bytes
        else f"--mem {as_mem_flag(size_bytes)}"
    )
    return f"{need}. Ask for {larger}, or let --retry find a size."


def _advice_for(case: Case, cause: Cause) -> list[str]:
    inside = case.inside
    if cause == "leak":
        stop = _stop_growth(inside.growing) if inside and inside.growing else _FIND_KEPT
        return [stop, "A smaller batch or a larger GPU only delays the end."]
    if cause == "spike":
        return [*_shrink_step(inside), _FIND_BURST, _CAP_INPUT]
    if cause in ("too_big", "model_too_big", "own_limit", "did_not_fit"):
        advice = _shrink_model(inside) or [*_shrink_step(inside), *use_less_memory(case.failure)]
        return (
            [*advice, _find_room(case)]
            if cause == "did_not_fit" and not (case.is_wrapped or case.was_placed)
            else advice
        )
    if cause in ("crowded", "full_gpu"):
        return [_find_room(case)]
    if cause == "claim_taken":
        again = "Start it again with the same request and --wait. gpuroom then counts what the other job really holds."
        return [again, *_about_other_job(case)]
    if cause == "squeezed":
        neighbour = case.final and case.final.main_neighbour
        if (case.claim and case.claim.overruns) or (neighbour and neighbour.identity.claim_id):
            return [_find_room(case), *_about_other_job(case)]
        ask = "Ask that process's owner to start jobs with `gpuroom run`, which leaves room for those already there."
        return [ask, _find_room(case)]
    if cause == "signalled":
        handler = f"The job has no handler for {case.facts.sent_signal}. Install one that saves a checkpoint."
        less = [_FIND_KEPT] if case.final and case.final.climb else use_less_memory(None)
        return [handler] * ((case.status or 0) > 128) + (_about_other_job(case) or less)
    if cause == "stopped" and case.failure and "TIME LIMIT" in case.failure.quote.upper():
        return ["Ask Slurm for more time with --time, or save checkpoints and go on in another job."]
    return list(_FIXED_ADVICE.get(cause, ()))


def _about_other_job(case: Case) -> list[str]:
    if case.claim is None or not case.claim.overruns:
        return []
    if case.claim.overruns[0].claimed_bytes:
        return [_LIMIT_OTHER_JOB]
    return ["Tell the other job's owner that it does not use the GPU that it was given."]


def _stop_growth(holder: Holder) -> str:
    if holder.kind in MODEL_KINDS:
        return "Keep only the results of each model there, or move the model to the CPU with .cpu() when it is done."
    if holder.name.startswith("all_") and not holder.grows_at:
        return (
            "Hugging Face's Trainer keeps all predictions on the GPU. Set eval_accumulation_steps=1, or reduce them "
            "with preprocess_logits_for_metrics."
        )
    kept = re.search(r"(?:\.append\(|[^=]= ?)([A-Za-z_]\w*)\)?$", (holder.grows_at and holder.grows_at.text) or "")
    name = kept[1] if kept else "x"
    if holder.graph_bytes <= holder.size_bytes / 4:
        move = f"{'.detach()' * bool(holder.graphs)}.cpu()"
        return f"Move what is kept there to the CPU with {move}, or remove the entries that are no longer needed."
    if holder.grows_by == "reassigning":
        name = holder.name or name
        return f"Cut the graph at the end of each step, as in {name} = {name}.detach()."
    if any(size > 1 for size in holder.shape) and holder.grows_by == "adding":
        return (
            "Call .detach().cpu() on what is kept there, and run that code under torch.no_grad() if it does not train."
        )
    if kept:
        return f"Keep {name}.item() or {name}.detach() there, not {name}."
    return "Call .item() or .detach() on what is kept there, or run that code under torch.no_grad()."


def _shrink_step(inside: InsideUsage | None) -> list[str]:
    if inside is None:
        return []
    fixed_bytes = inside.oom.allocated_bytes - inside.bytes_by_kind.get("activations", 0)
    fixed_bytes = min(fixed_bytes, inside.model_bytes + inside.kept_bytes)
    step_bytes, room_bytes = inside.needed_bytes - fixed_bytes, inside.capacity_bytes - fixed_bytes
    if not 0 < room_bytes < step_bytes / 1.1:
        return []
    # The step was cut off, so its whole need is not known, and this factor is a lower bound.
    return [
        f"A step has room for {format_bytes(room_bytes)}. "
        f"Make its batch or its input at least {math.floor(10 * step_bytes / room_bytes) / 10:g} times smaller."
    ]


def _shrink_model(inside: InsideUsage | None) -> list[str]:
    if inside and inside.weights_copy:
        size = format_bytes(inside.weights_copy.size_bytes)
        return [f'{size} look like a second copy of the weights. Load the checkpoint with map_location="cpu".']
    if inside is None or inside.model_bytes < 0.6 * inside.needed_bytes:
        return []
    parameter_bytes = inside.bytes_by_kind.get("parameters", 0)
    if inside.oom.phase == "loading" or (parameter_bytes == inside.model_bytes and inside.oom.phase != "backward"):
        return [
            f"The parameters alone take {format_bytes(parameter_bytes)} or more, so a smaller batch helps little. "
            "Load them as bfloat16 or quantised, or split the model over more GPUs."
        ]
    return [
        f"With Adam, {format_bytes(parameter_bytes)} of parameters need {format_bytes(4 * parameter_bytes)} for "
        "themselves, their gradients and the optimizer state, so a smaller batch helps little. Use an 8-bit optimizer, "
        "train fewer parameters (LoRA), or shard them over more GPUs (FSDP, ZeRO)."
    ]


def _find_room(case: Case) -> str:
    failure, size = case.failure, "SIZE"
    if failure and failure.own_bytes is not None and failure.requested_bytes and failure.total_bytes:
        peak_bytes = max(
            failure.own_bytes + failure.requested_bytes, (case.ending and case.ending.process.peak_bytes) or 0
        )
        # The job was cut off, so its peak is no reason to ask for less than before.
        claimed_bytes = min(case.claim.claimed_bytes if case.claim else 0, largest_mem_bytes(failure.total_bytes))
        if (size_bytes := max(size_to_ask_bytes(peak_bytes), claimed_bytes)) <= largest_mem_bytes(failure.total_bytes):
            size = as_mem_flag(size_bytes)
    larger = "the memory that it needs as SIZE" if size == "SIZE" else "a larger size if it grows further"
    if case.was_placed:
        return (
            f"Run it again with `--mem {size} --wait`, and {larger}. With `--exclusive`, no other gpuroom job joins it."
        )
    return (
        f"Start it with `gpuroom run --mem {size} -- COMMAND`, and {larger}. That picks a GPU with room and hides the "
        "others."
    )
