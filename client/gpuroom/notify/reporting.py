"""Decide which failures get a message, send it, and note a message that could not be sent.

The job list remembers what was sent, so that forty `run` commands that fail alike send one message, as a queue does.
"""

import contextlib
import hashlib
import os
import re
import signal
import time
from collections.abc import Sequence

from gpuroom.jobs.records import FAILED_STATES, ListedJob
from gpuroom.jobs.store import JobStore, StoreError
from gpuroom.notify.sending import Message, send
from gpuroom.notify.texts import describe_failure
from gpuroom.terminal.messages import print_stderr
from gpuroom_core.command_lines import arguments_of
from gpuroom_core.units import HOUR_S, MINUTE_S, format_duration

MAX_FAILURES_AN_HOUR = 10
# A shell loop submits each job just after the failure of the one before.
_BEFORE_SUBMISSION_S = 10 * MINUTE_S


def needs_message(job: ListedJob) -> bool:
    """A user who has stopped a job knows about it."""
    return job.state in FAILED_STATES and job.stop_as is None and job.exit_status != 128 + signal.SIGINT


def likeness(job: ListedJob) -> str:
    """Equal for jobs with the same outcome and the same programs. A sweep can number its scripts, or its own code."""
    programs = " ".join(each.name for each in arguments_of(job.shown_command) if each.is_program)
    return f"{job.outcome}\n{re.sub(r'[0-9]+', '0', programs)}"


def why_not_sent(job: ListedJob, sent: Sequence[tuple[str, float]], now: float) -> str | None:
    """`sent` has the subject and the time of the receiver's earlier messages about failures."""
    own_subject = likeness(job)
    alike = [at for subject, at in sent if subject == own_subject and at >= job.submitted_at - _BEFORE_SUBMISSION_S]
    if alike:
        return f"a failure like it was reported {format_duration(max(0.0, now - max(alike)))} ago"
    if sum(at > now - HOUR_S for _, at in sent) >= MAX_FAILURES_AN_HOUR:
        return f"{MAX_FAILURES_AN_HOUR} failures were reported in the last hour"
    return None


def report_failure(
    store: JobStore, job: ListedJob, urls: Sequence[str], node: str, pauses_s: Sequence[float] = ()
) -> None:
    for url in urls:
        receiver, now, refusal = _receiver_key(url), time.time(), None
        with contextlib.suppress(StoreError), store.transaction() as tables:
            since = min(now - HOUR_S, job.submitted_at - _BEFORE_SUBMISSION_S)
            if not (refusal := why_not_sent(job, tables.messages_since(receiver, since), now)):
                tables.add_message(receiver, likeness(job), now)
        if refusal:
            print_stderr(f"--notify: No message is sent about {job.id}, because {refusal}.")
        elif not deliver(store, url, describe_failure(job, node), pauses_s):
            with contextlib.suppress(StoreError), store.transaction() as tables:
                tables.remove_message(receiver, now)


def deliver(store: JobStore, url: str, message: Message, pauses_s: Sequence[float] = ()) -> bool:
    """It tries again after each of `pauses_s`. Returns whether the message was delivered."""
    cause = send(url, message)
    for pause_s in pauses_s:
        if cause:
            time.sleep(pause_s)
            cause = send(url, message)
    problem = cause and f"The message '{message.title}' was not sent to your {url.partition(':')[0]} URL: {cause}."
    if problem:
        print_stderr(f"warning: {problem}")
    with contextlib.suppress(StoreError), store.transaction() as tables:
        tables.set_problem("message", problem and f"{time.strftime('%Y-%m-%d %H:%M')}: {problem}")
    return not cause


def _receiver_key(url: str) -> str:
    return hashlib.sha256(os.fsencode(url)).hexdigest()[:16]
