"""The facts behind a verdict, one sentence each."""

from collections.abc import Iterator

from gpuroom_core.alerts.claim_use import tolerance_bytes
from gpuroom_core.postmortem.cache_words import describe_cache
from gpuroom_core.postmortem.case import Case
from gpuroom_core.postmortem.causes import Cause
from gpuroom_core.postmortem.diagnosis import KILLED, STOP_SIGNALS
from gpuroom_core.postmortem.final_usage import FinalUsage
from gpuroom_core.postmortem.holder_words import describe_holder, describe_kinds
from gpuroom_core.postmortem.inside_usage import InsideUsage
from gpuroom_core.postmortem.run_limit import NOT_CAPPED
from gpuroom_core.postmortem.summary import describe_climb
from gpuroom_core.postmortem.taken_claim import describe_overrun, describe_own_claim, need_on_gpu_bytes
from gpuroom_core.process_names import name_process
from gpuroom_core.text import counted
from gpuroom_core.tracking.shape import SHAPE_WORDS
from gpuroom_core.units import format_bytes, format_duration, format_growth
from gpuroom_core.wire.failure import Failure
from gpuroom_core.wire.report import Ending
from gpuroom_core.xids import describe_xid

_SIGNALS = STOP_SIGNALS | {
    134: "SIGABRT",
    135: "SIGBUS",
    KILLED: "SIGKILL",
    138: "SIGUSR1",
    139: "SIGSEGV",
    140: "SIGUSR2",
    142: "SIGALRM",
}
_LISTED_HOLDERS = 5
_MENTIONED_RATIO = 0.02  # of the GPU's memory; less is not worth a sentence


def list_evidence(case: Case, cause: Cause) -> list[str]:
    ending, facts = case.ending, case.facts
    found = list(_error_evidence(case, case.failure)) if case.failure else []
    if case.inside:
        found += _inside_evidence(case.inside)
    if facts.allocator:
        found += describe_cache(facts.allocator)
    found += _status_evidence(case)
    if ending and case.final:
        found += _gpu_evidence(ending, case.final)
        # The driver's curve includes the cache, so it can seem to contradict the probe's more exact one.
        found += [] if case.inside else _own_curve_evidence(ending, case.final)
        found += _neighbour_evidence(case.final)
    elif ending:
        process = ending.process
        found.append(f"It ran for {format_duration(process.age_s)}; its peak was {format_bytes(process.peak_bytes)}.")
    elif cause in ("full_gpu", "crowded"):
        found += [
            f"GPU {gpu.device.label} holds {format_bytes(gpu.peak_bytes)} of {format_bytes(gpu.device.usable_bytes)}."
            for gpu in case.full_gpus
        ]
    found += _claim_evidence(case)
    if case.is_on_another_gpu:
        found.append(f"It used GPU {case.gpu_label}, which it was not given.")
    found += [f"The probe failed while {problem}. The job was not affected." for problem in facts.probe_problems]
    found += [f"PyTorch's memory snapshot is in {path}." for path in facts.snapshots]
    for xid in ending.recording.xids if ending and ending.recording else ():
        found.append(f"The driver reported {describe_xid(xid.code)} {format_duration(xid.ago_s)} before the end.")
    return list(dict.fromkeys(found))


def _error_evidence(case: Case, failure: Failure) -> Iterator[str]:
    from_probe = failure is case.facts.failure and (case.facts.uncaught or case.facts.oom)
    if failure.quote:
        yield f"{'The probe saw' if from_probe else 'The log has'} this from {failure.source}: {failure.quote}"
    elif case.facts.oom and not case.facts.uncaught:
        yield "The job caught this OOM, and did no more work on the GPU after it."
    if failure.location and failure.location.text:
        yield f"{failure.location.label} is: {failure.location.text}"
    if failure.requested_bytes is not None:
        where = "" if failure.gpu is None else f" on its GPU {failure.gpu}"
        free = f", with {format_bytes(failure.free_bytes)} of {format_bytes(failure.total_bytes)} free"
        known = failure.free_bytes is not None and failure.total_bytes
        yield f"It asked for {format_bytes(failure.requested_bytes)}{where}{free if known else ''}."
    if failure.limit_bytes is not None:
        cap = format_bytes(failure.limit_bytes)
        yield (
            f"PyTorch was allowed {cap} of its --mem. The rest is for the CUDA context and the job's other processes."
            if case.met_limit_bytes
            else f"The job had limited itself to {cap}."
        )
    if failure.total_bytes and failure.others_bytes is not None:
        own = "" if failure.own_bytes is None else f"the process held {format_bytes(failure.own_bytes)} and "
        others = (
            format_bytes(failure.others_bytes)
            if failure.others_bytes > failure.total_bytes * _MENTIONED_RATIO
            else "little"
        )
        yield f"By those figures, {own}other processes held {others}."
    if failure.fragmented:
        unused = format_bytes(failure.unallocated_bytes)
        yield f"PyTorch had {unused} reserved but unused, more than it asked for: that is fragmentation."
    if failure.survived_oom and not case.facts.caught_ooms:
        yield "The log also has an earlier OOM, but the job went on after it."


def _claim_evidence(case: Case) -> Iterator[str]:
    if (claim := case.claim) is None or case.is_on_another_gpu:
        return
    yield from (describe_overrun(overrun, claim.gpu_label) for overrun in claim.overruns)
    if claim.overruns:
        yield describe_own_claim(claim)
    need_bytes = need_on_gpu_bytes(case, claim)
    if need_bytes > claim.claimed_bytes + tolerance_bytes(claim.claimed_bytes) and not case.met_limit_bytes:
        claimed = format_bytes(claim.claimed_bytes)
        yield f"It needed at least {format_bytes(need_bytes)} on GPU {claim.gpu_label}, but had claimed only {claimed}."


def _inside_evidence(inside: InsideUsage) -> Iterator[str]:
    yield describe_kinds(inside)
    for holder in inside.oom.holders[:_LISTED_HOLDERS]:
        if holder.name and holder.kind != "gradients" and holder.size_bytes > inside.capacity_bytes * _MENTIONED_RATIO:
            yield describe_holder(holder, with_line=holder is inside.growing)
    if inside.growing and inside.growing.grows_at and inside.growing.grows_at.text:
        yield f"{inside.growing.grows_at.label} is: {inside.growing.grows_at.text}"


def _status_evidence(case: Case) -> Iterator[str]:
    status, facts = case.status, case.facts
    if facts.caught_ooms:
        yield f"It caught {counted(facts.caught_ooms, 'earlier OOM')}, and went on."
    if facts.not_capped in NOT_CAPPED:
        yield f"It ran under --limit, but it was not capped: {NOT_CAPPED[facts.not_capped]}."
    if facts.sent_signal:
        yield f"gpuroom sent it {facts.sent_signal}, because of --on-near-oom."
    if status == 0 and facts.uncaught:
        yield "It exited with status 0, but one of its processes died of this error. A script or a pipe can hide that."
    elif status is not None:
        yield f"It exited with status {status}{f' ({_SIGNALS[status]})' if status in _SIGNALS else ''}."
    elif case.failure is None:
        yield "Its exit status is unknown. `gpuroom run` records it."
    if case.failure is None and status:
        yield (
            "Its output holds no error that gpuroom knows."
            if case.log_was_read
            else "Its error was not seen: no Python exception ended it, and its stderr was not a file."
        )


def _gpu_evidence(ending: Ending, final: FinalUsage) -> Iterator[str]:
    unobserved_s = ending.recording.unobserved_s if ending.recording else 0
    yield (
        f"{'When it was last seen,' if unobserved_s else 'At the end'} GPU {ending.device.label} was "
        f"{final.full_ratio:.0%} full: {format_bytes(final.full_bytes)} of {format_bytes(final.usable_bytes)}"
        + (
            f", of which {'this process' if final.sibling_bytes else 'the job'} held {format_bytes(final.own_bytes)}."
            if final.own_bytes
            else "."
        )
    )
    if unobserved_s:
        yield f"Its end was not observed. It ended in the next {format_duration(unobserved_s)}, which have no readings."


def _own_curve_evidence(ending: Ending, final: FinalUsage) -> Iterator[str]:
    process, notable_bytes = ending.process, final.usable_bytes * _MENTIONED_RATIO
    unobserved_s = ending.recording.unobserved_s if ending.recording else 0
    shape = f": {SHAPE_WORDS[final.shape]}" if final.shape and process.age_s >= 10 else ""
    yield f"It ran for {'at least ' * bool(unobserved_s)}{format_duration(process.age_s)}{shape}."
    if ending.recording and ending.recording.gaps:
        missing_s = sum(start - stop for start, stop in ending.recording.gaps)
        yield f"The recording has no readings for {format_duration(missing_s)} of that time."
    if process.growth:
        rate, seen = format_growth(process.growth.bytes_per_s), format_duration(process.growth.seen_s)
        yield f"Its memory had been rising by {rate} for at least {seen}."
    elif final.climb and final.climb.rise_bytes > notable_bytes:
        yield f"Its memory {describe_climb(final.climb)}."
    if final.own_jump_bytes > notable_bytes and final.settled:
        yield f"In its last {final.final_s:.0f} s it went {format_bytes(final.own_jump_bytes)} above its usual peak."


def _neighbour_evidence(final: FinalUsage) -> Iterator[str]:
    notable_bytes = final.usable_bytes * _MENTIONED_RATIO
    if final.sibling_bytes > notable_bytes:
        yield f"The job's other processes held {format_bytes(final.sibling_bytes)} on the same GPU."
    if final.others_bytes > notable_bytes:
        rise = f", {format_bytes(final.others_rise_bytes)} of it new" * (final.others_rise_bytes > notable_bytes)
        main_neighbour = f", above all {name_process(final.main_neighbour.identity)}" if final.main_neighbour else ""
        yield f"Others held {format_bytes(final.others_bytes)}{rise}{main_neighbour}."
