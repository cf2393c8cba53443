"""How a job ended, as one state and a few words. `jobs`, the page and the messages all use these."""

import re

from gpuroom_core.postmortem.causes import CAUSES, MEMORY_VERDICTS, Cause
from gpuroom_core.text import printable
from gpuroom_core.wire.failure import Failure
from gpuroom_core.wire.values import JobState

_WORDS: dict[Cause, str] = {
    "leak": "OOM: a leak",
    "spike": "OOM: a spike",
    "refused": "OOM: a spike",
    "squeezed": "OOM: another process grew",
    "crowded": "OOM: others held the memory",
    "claim_taken": "OOM: another job took its room",
    "too_big": "OOM: too big for the GPU",
    "model_too_big": "OOM: the model is too big",
    "did_not_fit": "OOM",
    "fragmented": "OOM: fragmentation",
    "own_limit": "OOM: met its own limit",
    "own_processes": "OOM: too many of its processes",
    "bad_ordinal": "no such GPU number",
    "full_gpu": "OOM: opened a full GPU",
    "gpu_not_given": "OOM: used another GPU",
    "ranks_on_one_gpu": "OOM: its ranks shared one GPU",
    "finished": "",
    "finished_after_error": "printed an error",
    "other_error": "an error",
    "host_ram": "out of host RAM",
    "shared_memory": "out of shared memory",
    "killed": "killed (SIGKILL)",
    "stopped": "told to stop",
    "signalled": "stopped by --on-near-oom",
    "never_ran": "command not found or not runnable",
    "broken_gpu": "the GPU failed",
    "faulty_program": "a fault on the GPU",
    "had_room": "the GPU had room",
    "error_not_seen": "no error was seen",
    "end_not_observed": "its end was not observed",
    "full_but_level": "the GPU was nearly full",
    "no_record": "no recording",
}
_ERROR_NAME = re.compile(r"\b\w+(?:Error|Exception)\b")
_GOOD_ENDS = ("finished", "finished_after_error")
_OPEN_ENDS = (None, "had_room", "end_not_observed", "full_but_level", "no_record")


def state_after(cause: Cause | None, exit_status: int) -> JobState:
    """A job with status 0 has failed too, if a pipe has hidden the status of a program that was seen to fail."""
    if cause in _GOOD_ENDS or (cause is None and exit_status == 0):
        return "finished"
    return "interrupted" if cause == "stopped" else "failed"


def has_died(cause: str | None, exit_status: int | None) -> bool:
    """Whether anything shows that the job has failed, also if its exit status is unknown."""
    return cause not in _GOOD_ENDS and (bool(exit_status) or cause not in _OPEN_ENDS)


def is_gpu_oom(cause: str | None) -> bool:
    verdict = next((verdict for known, (verdict, _) in CAUSES.items() if known == cause), None)
    return verdict in (*MEMORY_VERDICTS, "wrong_gpu") and cause != "bad_ordinal"


def describe_briefly(cause: str | None, failure: Failure | None, exit_status: int | None) -> str:
    """Empty for a job that has finished well. It has no figures of the job, so that like failures read the same."""
    words = next((text for known, text in _WORDS.items() if known == cause), printable(cause or "", 40))
    if is_gpu_oom(cause) and (failure is None or failure.kind in ("gpu_oom_hint", "other_error")):
        words = f"{'perhaps' if exit_status is None else 'probably'} {words}"
    if cause == "other_error" and failure and (name := _ERROR_NAME.search(failure.quote)):
        words = printable(name[0], 60)
    if failure and failure.location and words and cause != "stopped":
        return f"{words} at {printable(failure.location.label, 80)}"
    if exit_status and cause in (None, "error_not_seen", "end_not_observed", "other_error"):
        return f"exit status {exit_status}" + (f", {words}" if words else "")
    return words
