"""Decide why a job ended, from whichever is available of its recording, its exit status and its log.

The driver does not report OOMs, and a failed allocation does not appear in the memory curve. So the status and the log
show whether memory ended the job, and the curve shows the cause.
"""

from collections.abc import Sequence

from gpuroom_core.postmortem import wording
from gpuroom_core.postmortem.final_usage import FinalUsage, measure_final_usage
from gpuroom_core.wire.api import Postmortem
from gpuroom_core.wire.failure import Failure
from gpuroom_core.wire.report import Ending, Gpu
from gpuroom_core.wire.values import Confidence, Verdict
from gpuroom_core.xids import breaks_gpu, ends_program

# Shares of the GPU's memory. A change above the first can be the cause. Neighbours that hold more than the second can
# be the cause even if they did not grow.
_NOTABLE_RATIO = 0.04
_CROWD_RATIO = 0.2
_LOGGED_REASONS: dict[str, tuple[wording.Reason, Confidence]] = {
    "bad_ordinal": ("bad_ordinal", "high"),
    "card_not_free": ("crowded", "high"),
    "model_too_big": ("model_too_big", "high"),
    "host_ram": ("host_ram", "high"),
    "shared_memory": ("shared_memory", "high"),
    "killed": ("killed", "medium"),
}
_VERDICTS: dict[wording.Reason, Verdict] = {
    "leak": "leak",
    "spike": "spike",
    "refused": "spike",
    "squeezed": "neighbour",
    "crowded": "neighbour",
    "too_big": "too_big",
    "model_too_big": "too_big",
    "did_not_fit": "too_big",
    "fragmented": "too_big",
    "bad_ordinal": "wrong_gpu",
    "full_gpu": "wrong_gpu",
    "full_but_level": "unknown",
    "no_record": "unknown",
}


def explain(
    ending: Ending | None, exit_status: int | None = None, failure: Failure | None = None, *, gpus: Sequence[Gpu] = ()
) -> Postmortem:
    """`exit_status` is in the shell's form. `gpus` are the job's visible GPUs, used if the driver never listed it."""
    final = measure_final_usage(ending) if ending else None
    reason, confidence = _find_reason(ending, final, exit_status, failure, gpus)
    verdict = _VERDICTS.get(reason, "not_memory")
    proven = failure is not None and failure.kind != "gpu_oom_hint"
    hedged = verdict not in ("not_memory", "unknown") and not proven
    return Postmortem(
        verdict,
        confidence,
        wording.summary(reason, hedged=hedged, crashed=exit_status is not None or failure is not None),
        wording.evidence(ending, final, exit_status, failure, gpus if reason in ("full_gpu", "crowded") else ()),
        wording.suggestions(reason, failure, confirm=confidence != "high" and failure is None),
        final.shape if final else None,
    )


def _find_reason(
    ending: Ending | None, final: FinalUsage | None, status: int | None, failure: Failure | None, gpus: Sequence[Gpu]
) -> tuple[wording.Reason, Confidence]:
    if status == 0:
        # A wrapper script can hide the exit status of a program that failed.
        return "finished", "medium" if failure else "high"
    if failure and failure.kind in _LOGGED_REASONS:
        return _LOGGED_REASONS[failure.kind]
    if failure and failure.kind == "gpu_oom":
        if final:
            return _oom_with_curve(final, failure)
        return _oom_without_curve(failure, gpus)
    xids = ending.recording.xids if ending and ending.recording else ()
    if any(breaks_gpu(xid.code) for xid in xids):
        return "broken_gpu", "medium" if status is None else "high"
    # A GPU OOM raises an error and sends no signal. It causes a kill only if the GPU uses the host's RAM.
    if status == wording.KILLED and not (ending and ending.device.unified):
        return "killed", "medium"
    if status in wording.STOP_SIGNALS:
        return "stopped", "high"
    if status in (126, 127):
        return "never_ran", "high"
    if any(ends_program(xid.code) for xid in xids):
        return "faulty_program", "medium"
    if final:
        return _reason_from_curve(final, crashed=status is not None or failure is not None, hinted=failure is not None)
    return (_oom_without_curve(failure, gpus)[0] if failure else "no_record"), "low"


def _main_cause(final: FinalUsage) -> wording.Reason | None:
    """The change that used up the memory, or None if the recording shows none."""
    notable_bytes = final.usable_bytes * _NOTABLE_RATIO
    if final.starting:
        return "crowded" if final.others_bytes > final.usable_bytes * _CROWD_RATIO else "too_big"
    changes: dict[wording.Reason, int] = {
        "leak": final.own_creep_bytes,
        "spike": final.own_jump_bytes,
        "squeezed": final.others_rise_bytes,
    }
    largest = max(changes, key=lambda reason: changes[reason])
    return largest if changes[largest] > notable_bytes else None


def _oom_with_curve(final: FinalUsage, failure: Failure) -> tuple[wording.Reason, Confidence]:
    reason = _main_cause(final)
    if reason is None and final.shape == "steps" and final.full_ratio > 0.9 and failure.fragmented:
        return "fragmented", "medium"
    if reason is None:
        return ("crowded" if final.others_bytes > final.usable_bytes / 2 else "refused"), "medium"
    if reason in ("crowded", "too_big") and failure.others_bytes is not None:
        # Prefer the log, because its figures are from the exact moment of the error.
        logged = _oom_without_curve(failure, ())[0]
        return ("too_big" if logged == "did_not_fit" else logged), "high"
    return reason, "high"


def _oom_without_curve(failure: Failure, gpus: Sequence[Gpu]) -> tuple[wording.Reason, Confidence]:
    if failure.total_bytes and failure.others_bytes is not None:
        needed_bytes = (failure.own_bytes or 0) + (failure.requested_bytes or 0)
        if needed_bytes <= failure.total_bytes and failure.others_bytes > failure.total_bytes * _CROWD_RATIO:
            return "crowded", "high"
        return ("fragmented" if failure.fragmented else "did_not_fit"), "medium"
    full = wording.full_gpus(gpus)
    if full:
        return ("full_gpu" if len(full) < len(gpus) else "crowded"), "medium"
    return "did_not_fit", "low"


def _reason_from_curve(final: FinalUsage, *, crashed: bool, hinted: bool) -> tuple[wording.Reason, Confidence]:
    reason, ratio = _main_cause(final), final.full_ratio
    if reason in ("crowded", "too_big") and not final.filling and not hinted:
        # The job got all the memory that it asked for, and ran with it for a while.
        reason = None
    # The failed allocation is not in the curve, so accept a less full GPU if the job is known to have crashed.
    if reason and crashed and (ratio >= 0.8 or hinted):
        return reason, "medium" if ratio >= 0.9 else "low"
    # Preallocating frameworks fill just over 90% as they start.
    if reason and ratio >= (0.95 if final.starting else 0.9):
        return reason, "low"
    if hinted:
        return "refused", "low"
    return ("full_but_level" if ratio >= 0.9 else "had_room"), "low"
