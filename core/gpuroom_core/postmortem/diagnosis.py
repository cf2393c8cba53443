"""Decide why a job ended.

The driver does not report OOMs, and a failed allocation does not appear in the memory curve. So the error and the exit
status show whether memory ended the job. The probe's findings, or else the driver's curve, show the cause.
"""

from gpuroom_core.postmortem.case import FULL_RATIO, Case
from gpuroom_core.postmortem.causes import CAUSES, MEMORY_VERDICTS, Cause
from gpuroom_core.postmortem.final_usage import FinalUsage
from gpuroom_core.postmortem.inside_usage import NOTABLE_RATIO, InsideUsage
from gpuroom_core.postmortem.taken_claim import was_claim_taken
from gpuroom_core.units import MINUTE_S
from gpuroom_core.wire.failure import Failure
from gpuroom_core.wire.values import Confidence
from gpuroom_core.xids import breaks_gpu, ends_program

Diagnosis = tuple[Cause, Confidence]

KILLED = 137
STOP_SIGNALS = {129: "SIGHUP", 130: "SIGINT", 131: "SIGQUIT", 141: "SIGPIPE", 143: "SIGTERM"}
# Neighbours that hold more than this share of the GPU can be the cause even if they did not grow.
_CROWD_RATIO = 0.2
_LOADING_S = 3 * MINUTE_S  # a slow load of a model
_LOGGED_CAUSES: dict[str, Diagnosis] = {
    "bad_ordinal": ("bad_ordinal", "high"),
    "card_not_free": ("crowded", "high"),
    "model_too_big": ("model_too_big", "high"),
    "host_ram": ("host_ram", "high"),
    "shared_memory": ("shared_memory", "high"),
    "killed": ("killed", "medium"),
}


# With these, nothing shows what ended the job.
_OPEN_CAUSES = ("had_room", "error_not_seen", "full_but_level", "no_record")


def diagnose(case: Case) -> Diagnosis:
    cause, confidence = _diagnose_without_claims(case)
    verdict, kind = CAUSES[cause][0], case.failure.kind if case.failure else None
    # An inference server works out these two from a share of the whole GPU, so its claim does not show what it needed.
    may_be_memory = cause in _OPEN_CAUSES or (
        (verdict in MEMORY_VERDICTS or cause == "full_gpu") and kind not in ("card_not_free", "model_too_big")
    )
    if not (may_be_memory and was_claim_taken(case, others_are_blamed=verdict == "neighbour")):
        return cause, confidence
    if kind in ("gpu_oom", "no_batch_size"):
        return "claim_taken", "high" if case.failure and case.failure.requested_bytes else "medium"
    return "claim_taken", "medium" if kind == "gpu_oom_hint" else confidence


def _diagnose_without_claims(case: Case) -> Diagnosis:
    status, failure, recording = case.status, case.failure, case.ending and case.ending.recording
    kind = failure.kind if failure else None
    # A pipe or a script can hide the status of a program that the probe saw fail.
    if status == 0 and not (case.facts.uncaught and kind not in ("other_error", "stopped")):
        return ("finished_after_error", "medium") if failure else ("finished", "high")
    if kind in _LOGGED_CAUSES:
        return _LOGGED_CAUSES[kind]
    if failure and kind in ("gpu_oom", "no_batch_size"):
        return _diagnose_oom(case, failure)
    xids = recording.xids if recording else ()
    if any(breaks_gpu(xid.code) for xid in xids):
        return "broken_gpu", "medium" if status is None else "high"
    if case.facts.sent_signal and kind in (None, "stopped"):
        return "signalled", "high"
    # A GPU OOM raises an error and sends no signal. It causes a kill only if the GPU uses the host's RAM.
    if status == KILLED and kind != "stopped" and not (case.ending and case.ending.device.unified):
        return "killed", "medium"
    if status in STOP_SIGNALS or kind == "stopped":
        return "stopped", "high"
    if status in (126, 127):
        return "never_ran", "high"
    if any(ends_program(xid.code) for xid in xids):
        return "faulty_program", "medium"
    if failure and kind == "other_error" and not failure.is_secondary:
        return "other_error", "high"
    hint = failure if kind == "gpu_oom_hint" else None
    if recording and recording.unobserved_s and hint is None:
        return "end_not_observed", "low"
    if case.final:
        return _diagnose_from_curve(case, case.final, hinted=hint is not None)
    if hint:
        return _oom_without_curve(case, hint)[0], "low"
    return ("no_record" if status is None else "error_not_seen"), "low"


def _diagnose_oom(case: Case, failure: Failure) -> Diagnosis:
    final = case.final
    if case.inside:
        cause = _cause_from_probe(case, case.inside, failure)
        found: Diagnosis = cause, "high" if case.facts.uncaught or case.status else "medium"
    elif final and not (case.ending and case.ending.recording and case.ending.recording.unobserved_s):
        found = _oom_with_curve(case, final, failure)
    else:
        found = _oom_without_curve(case, failure)
    if case.met_a_cap and found[0] not in ("leak", "spike", "refused"):
        return "own_limit", "high"
    if failure.kind == "no_batch_size" and found[0] in ("spike", "refused"):
        return "too_big", "high"
    return _with_choice_of_gpu(case, found[0]), found[1]


def _with_choice_of_gpu(case: Case, cause: Cause) -> Cause:
    return "gpu_not_given" if case.is_on_another_gpu and cause in ("crowded", "squeezed", "too_big") else cause


def _shared_with_own_processes(case: Case) -> Cause:
    has_empty_gpu = any((gpu.peak_bytes or 0) < (gpu.device.usable_bytes or 0) / 2 for gpu in case.gpus)
    return "ranks_on_one_gpu" if not case.gpus or (len(case.gpus) > 1 and has_empty_gpu) else "own_processes"


def _cause_from_probe(case: Case, inside: InsideUsage, failure: Failure) -> Cause:
    capacity_bytes, needed_bytes, final = inside.capacity_bytes, inside.needed_bytes, case.final
    sibling_bytes = min(failure.others_bytes or 0, max(inside.oom.sibling_bytes, final.sibling_bytes if final else 0))
    others_bytes = 0 if case.met_a_cap else (failure.others_bytes or 0) - sibling_bytes
    arrived_bytes = min(others_bytes, final.others_rise_bytes) if final else 0
    fits_alone = needed_bytes <= capacity_bytes
    # It has had this much before, so it is not the job that has changed.
    is_usual_need = needed_bytes <= (inside.oom.earlier_peak_bytes or 0) + capacity_bytes * NOTABLE_RATIO / 2
    jump_bytes = inside.requested_bytes + inside.bytes_by_kind.get("activations", 0)
    is_leak = (
        inside.kept_bytes > min(capacity_bytes / 4, jump_bytes) and needed_bytes - inside.kept_bytes < capacity_bytes
    )
    # A list that is filled at once is a leak if even the whole GPU cannot hold it. With less room, it may be data.
    had_little_room = case.facts.met_limit or others_bytes > capacity_bytes * _CROWD_RATIO
    if (
        is_leak
        and not (had_little_room and inside.was_filled_at_once)
        and inside.kept_bytes > max(arrived_bytes, others_bytes / 4)
    ):
        return "leak"
    if fits_alone and sibling_bytes > max(others_bytes, capacity_bytes * _CROWD_RATIO):
        return _shared_with_own_processes(case)
    if fits_alone and others_bytes > capacity_bytes * NOTABLE_RATIO:
        if (
            arrived_bytes > capacity_bytes * NOTABLE_RATIO
            and needed_bytes + others_bytes - arrived_bytes <= capacity_bytes
        ):
            return "squeezed"
        if is_usual_need or others_bytes > capacity_bytes * (0.5 if inside.has_done_steps else _CROWD_RATIO):
            return "crowded"
    if failure.fragmented and inside.cache_bytes > capacity_bytes * (NOTABLE_RATIO if is_usual_need else _CROWD_RATIO):
        return "fragmented"
    # A script with no model, such as a numerical one, has no steps to count. For it, a steady curve must do.
    was_steady = inside.has_done_steps or (not inside.model_bytes and final is not None and final.settled)
    return "spike" if was_steady and inside.model_bytes < capacity_bytes * 0.8 else "too_big"


def _main_change(case: Case, final: FinalUsage) -> Cause | None:
    """The change that used up the memory, or None if the recording shows none."""
    notable_bytes, crowd_bytes, climb = (
        final.usable_bytes * NOTABLE_RATIO,
        final.usable_bytes * _CROWD_RATIO,
        final.climb,
    )
    if final.sibling_bytes > max(crowd_bytes, final.others_bytes) and not (climb and climb.rise_bytes > crowd_bytes):
        return _shared_with_own_processes(case)
    # Beside a large neighbour, a rise from nothing that is no slower than loading a model is taken to be that.
    is_loading = climb and climb.seen_s < _LOADING_S and climb.rise_bytes > 0.9 * final.own_bytes
    if is_loading and final.others_bytes > final.usable_bytes / 3:
        return "crowded"
    climb_bytes = climb.rise_bytes if climb else 0
    if not final.settled and climb_bytes <= max(notable_bytes, final.own_jump_bytes / 2):
        if final.others_rise_bytes > max(crowd_bytes, final.own_jump_bytes):
            return "squeezed"
        return "crowded" if final.others_bytes > crowd_bytes else "too_big"
    changes: dict[Cause, int] = {
        "leak": climb_bytes,
        "spike": final.own_jump_bytes if final.settled else 0,
        "squeezed": final.others_rise_bytes,
    }
    largest = max(changes, key=lambda cause: changes[cause])
    return largest if changes[largest] > notable_bytes else None


def _oom_with_curve(case: Case, final: FinalUsage, failure: Failure) -> Diagnosis:
    cause = _main_change(case, final)
    if cause is None and final.full_ratio > FULL_RATIO and final.shape == "steps" and failure.fragmented:
        return "fragmented", "medium"
    if cause is None:
        return ("crowded" if final.others_bytes > final.usable_bytes / 2 else "refused"), "medium"
    if cause in ("crowded", "too_big") and failure.others_bytes is not None and not final.sibling_bytes:
        # Prefer the log, because its figures are from the exact moment of the error.
        logged = _cause_from_figures(failure)
        return ("too_big" if logged == "did_not_fit" else logged), "high"
    # From outside, a short rise in a young job cannot be told from loading a model.
    return cause, "medium" if cause == "leak" and final.climb and final.climb.seen_s < MINUTE_S else "high"


def _oom_without_curve(case: Case, failure: Failure) -> Diagnosis:
    if failure.total_bytes and failure.others_bytes is not None:
        cause = _cause_from_figures(failure)
        return cause, "high" if cause == "crowded" else "medium"
    if full := case.full_gpus:
        return ("full_gpu" if len(full) < len(case.gpus) else "crowded"), "medium"
    return "did_not_fit", "low"


def _cause_from_figures(failure: Failure) -> Cause:
    needed_bytes, total_bytes = (failure.own_bytes or 0) + (failure.requested_bytes or 0), failure.total_bytes or 0
    if needed_bytes <= total_bytes and (failure.others_bytes or 0) > total_bytes * _CROWD_RATIO:
        return "crowded"
    return "fragmented" if failure.fragmented else "did_not_fit"


def _diagnose_from_curve(case: Case, final: FinalUsage, *, hinted: bool) -> Diagnosis:
    """No error proves an OOM, so the curve must show that the GPU filled up just before the end."""
    cause, ratio = _main_change(case, final), final.full_ratio
    # Preallocating frameworks fill just over 90% as they start. And a job that has stopped growing got what it needed.
    is_starting = cause in ("crowded", "too_big", "own_processes") and not case.is_on_another_gpu
    if is_starting and not hinted and (ratio < 0.95 or not final.still_growing):
        cause = None
    # The failed allocation is not in the curve, so accept a less full GPU if the job is known to have crashed.
    if cause and (hinted or ratio >= (FULL_RATIO if case.status is None else 0.8)):
        is_likely = ratio >= FULL_RATIO and (hinted or case.status is not None)
        return _with_choice_of_gpu(case, cause), "medium" if is_likely else "low"
    if hinted:
        return "refused", "low"
    if case.is_on_another_gpu and ratio >= FULL_RATIO:
        return "gpu_not_given", "low"
    if case.status is not None or case.failure:
        return "error_not_seen", "low"
    return ("full_but_level" if ratio >= FULL_RATIO else "had_room"), "low"
