"""Explain why a job ended, from whichever is available of its recording, its exit status, its log and the probe."""

from collections.abc import Sequence

from gpuroom_core.postmortem.advice import list_advice
from gpuroom_core.postmortem.case import Case
from gpuroom_core.postmortem.causes import CAUSES
from gpuroom_core.postmortem.diagnosis import diagnose
from gpuroom_core.postmortem.evidence import list_evidence
from gpuroom_core.postmortem.summary import summary_sentences
from gpuroom_core.wire.api import Postmortem
from gpuroom_core.wire.failure import Failure
from gpuroom_core.wire.report import Ending, Gpu
from gpuroom_core.wire.run_facts import RunFacts


def explain(
    ending: Ending | None,
    exit_status: int | None = None,
    failure: Failure | None = None,
    *,
    gpus: Sequence[Gpu] = (),
    facts: RunFacts | None = None,
    log_was_read: bool = False,
) -> Postmortem:
    """`exit_status` is in the shell's form. `failure` comes from a log. `gpus` are those that the job could use."""
    case = Case.of(ending, exit_status, failure, gpus=gpus, facts=facts, log_was_read=log_was_read)
    (cause, confidence), failure = diagnose(case), case.failure
    return Postmortem(
        CAUSES[cause][0],
        confidence,
        " ".join(summary_sentences(case, cause)),
        list_evidence(case, cause),
        list_advice(case, cause, confidence),
        case.final.shape if case.final else None,
        cause,
        location=failure.location if failure else None,
        rank=failure.rank if failure else None,
        requested_bytes=failure.requested_bytes if failure else None,
        holders=case.facts.oom.holders if case.facts.oom else [],
        allocator=case.facts.allocator,
    )
