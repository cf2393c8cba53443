"""The words of the messages. Discord takes 2,000 characters, so each message is shorter than that."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from gpuroom.jobs.records import FAILED_STATES, ListedJob
from gpuroom.notify.sending import Message
from gpuroom_core.text import counted, printable, some_of
from gpuroom_core.units import format_bytes, format_duration
from gpuroom_core.wire.api import Postmortem
from gpuroom_core.wire.report import Ending

_MAX_KINDS, _MAX_IDS = 8, 6
_STATES = ("finished", "failed", "interrupted", "cancelled", "running", "waiting")


def describe_failure(job: ListedJob, node: str) -> Message:
    name, run_time_s = f"Job {job.id}" if job.number else "A job", job.run_time_s(job.ended_at or 0)
    facts = [
        f"GPU {','.join(job.gpus.values())}" if job.gpus else "",
        "" if run_time_s is None else f"ran for {format_duration(run_time_s)}",
        f"peak {format_bytes(job.peak_bytes)}" if job.peak_bytes else "",
        "" if job.exit_status is None else f"exit status {job.exit_status}",
        f"attempt {job.attempts}" if job.attempts > 1 else "",
    ]
    lines = [
        printable(" ".join(job.summary.splitlines()), 900),
        f"Command: {printable(job.shown_command, 300)}",
        ", ".join(filter(None, facts)),
        f"For more, run `gpuroom why{f' {job.id}' if job.number else ''}` on {printable(node, 60)}.",
    ]
    verb = "was interrupted" if job.state == "interrupted" else "failed"
    return Message(_title(f"{name} {verb}", node, job.outcome), "\n".join(filter(None, lines)), is_failure=True)


def describe_followed_end(name: str, node: str, outcome: str, postmortem: Postmortem, ending: Ending | None) -> Message:
    command = ending.process.identity.command if ending else None
    lines = [printable(postmortem.summary, 900), f"Command: {printable(command, 300)}" if command else ""]
    lines += [printable(text, 300) for text in postmortem.suggestions[:1]]
    return Message(_title(f"{name} has ended", node, outcome), "\n".join(filter(None, lines)), is_failure=True)


def describe_queue_end(jobs: Sequence[ListedJob], node: str) -> Message:
    counts, failures = Counter[str](job.state for job in jobs), defaultdict[str, list[str]](list)
    for job in jobs:
        if job.state in FAILED_STATES:
            failures[job.outcome or job.state].append(job.id)
    ranked = sorted(failures.items(), key=lambda each: -len(each[1]))
    totals = describe_counts(counts)
    span_s = max(job.ended_at or 0 for job in jobs) - min(job.submitted_at for job in jobs)
    lines = [f"{counted(len(jobs), 'job')}{f' in {format_duration(span_s)}' if span_s > 0 else ''}: {totals}."]
    lines += [
        f"{len(ids)} × {printable(outcome, 100)}: {some_of(ids, _MAX_IDS)}" for outcome, ids in ranked[:_MAX_KINDS]
    ]
    if rest := ranked[_MAX_KINDS:]:
        lines.append(f"And {sum(len(ids) for _, ids in rest)} more, with other causes.")
    if failures:
        lines.append("`gpuroom jobs` lists them, and `gpuroom rerun` starts the failed ones again.")
    if counts["waiting"]:
        lines.append("`gpuroom queue --resume` starts the waiting ones.")
    what = "Your queue was stopped" if counts["waiting"] else "Your queue has ended"
    return Message(_title(what, node, totals), "\n".join(lines), is_failure=bool(failures or counts["waiting"]))


def describe_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[state]} {state}" for state in _STATES if counts.get(state))


def _title(what: str, node: str, detail: str) -> str:
    return printable(f"{what} on {printable(node, 60)}{f': {detail}' if detail else ''}", 200)
