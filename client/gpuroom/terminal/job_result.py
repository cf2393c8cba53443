"""What `run` prints when its job has ended: the peak, the size to ask for next time, and the cause of a failure."""

from gpuroom.terminal.messages import print_stderr
from gpuroom_core.placement.sizing import advise_size
from gpuroom_core.postmortem.advice import list_advice
from gpuroom_core.postmortem.case import Case
from gpuroom_core.postmortem.causes import CAUSES, MEMORY_VERDICTS, Cause
from gpuroom_core.postmortem.needed_size import needed_bytes
from gpuroom_core.postmortem.summary import summary_sentences
from gpuroom_core.units import format_bytes
from gpuroom_core.wire.values import Confidence


def print_job_result(
    case: Case, cause: Cause, confidence: Confidence, peak_bytes: int | None, *, shows_need: bool, job_id: str | None
) -> None:
    """Without `shows_need`, the job may not have reached its usual peak."""
    if peak_bytes is not None:
        next_size = _next_size(case, cause, peak_bytes, shows_need=shows_need)
        print_stderr(" ".join([f"The job's peak was {format_bytes(peak_bytes)}.", *next_size]))
    elif case.facts.allocator is None:
        print_stderr("The job's peak is unknown: none of its processes was seen on the GPU.")
    for path in case.facts.snapshots:
        print_stderr(f"PyTorch's memory snapshot is in {path}. Open it at https://pytorch.org/memory_viz.")
    if case.status or cause not in ("finished", "finished_after_error"):
        print_failure(case, cause, confidence, job_id)


def print_failure(case: Case, cause: Cause, confidence: Confidence, job_id: str | None = None) -> None:
    first, *details = summary_sentences(case, cause)
    verdict = CAUSES[cause][0]
    if verdict in ("not_memory", "unknown") and case.status:
        more = f"See `gpuroom why {job_id}`." if job_id else "See `gpuroom why`."
        print_stderr(f"Exit status {case.status}; verdict: {verdict}. {first}", *details, more)
        return
    advice = list_advice(case, cause, confidence)[:1]
    print_stderr(f"{first[0].lower()}{first[1:]} Verdict: {verdict} ({confidence} confidence).", *details, *advice)


def _next_size(case: Case, cause: Cause, peak_bytes: int, *, shows_need: bool) -> list[str]:
    verdict = CAUSES[cause][0]
    # A leak fills any size. If the cause is not known, the job may have needed far more than its peak.
    if verdict in ("leak", "unknown") or cause in ("fragmented", "ranks_on_one_gpu", "finished_after_error"):
        return []
    if case.met_a_cap:  # The advice about the failure names the size.
        return []
    is_cut_short = verdict in (*MEMORY_VERDICTS, "wrong_gpu") or cause == "signalled"
    if not (is_cut_short or shows_need):
        return []
    size_bytes = needed_bytes(case, peak_bytes) if is_cut_short else peak_bytes
    # A job that others may have cut off has not shown that it asked for too much.
    claim = case.claim
    if claim and size_bytes <= claim.claimed_bytes and (verdict == "neighbour" or (claim.overruns and case.status)):
        return []
    # The job's need is not known, and the verdict says that even this whole GPU is too small.
    if verdict == "too_big" and size_bytes <= (case.usable_bytes or 0):
        return []
    return [advise_size(size_bytes, case.usable_bytes, is_lower_bound=is_cut_short)]
