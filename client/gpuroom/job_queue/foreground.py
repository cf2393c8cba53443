"""Stay with jobs that have just been queued, until they have ended."""

import signal
import time

from gpuroom.job_queue.detached import start_detached
from gpuroom.job_queue.progress import Progress, print_news
from gpuroom.job_queue.runner import Runner, stop_submissions
from gpuroom.job_queue.stop_request import StopRequest
from gpuroom.job_queue.submitting import Queued
from gpuroom.jobs.queues import served_submissions
from gpuroom.jobs.records import FAILED_STATES
from gpuroom.jobs.store import JobStore
from gpuroom.notify.texts import describe_counts
from gpuroom.terminal.messages import print_stderr

_POLL_S = 0.3


def stay_with(store: JobStore, queued: Queued) -> int:
    """Returns 0 if all of the jobs have finished, 1 if not, or minus the signal that has stopped them."""
    stop = StopRequest()
    if queued.lock_descriptor is None:
        _follow(store, queued, stop)
    else:
        _serve(store, queued, queued.lock_descriptor, stop)
    with store.transaction() as tables:
        counts = tables.states_of(queued.submissions)
    advice = ["`gpuroom rerun` starts the failed and interrupted ones again."] * any(map(counts.get, FAILED_STATES))
    advice += ["`gpuroom queue --resume` starts the waiting ones."] * ("waiting" in counts)
    print_stderr(f"Jobs: {describe_counts(counts)}. `gpuroom jobs` lists them.", *advice)
    return -stop.number if stop.number else 0 if counts.keys() == {"finished"} else 1


def _serve(store: JobStore, queued: Queued, lock_descriptor: int, stop: StopRequest) -> None:
    runner = Runner(store, lock_descriptor, queued.revision, stop)
    if not runner.run(queued.submissions):
        # Ctrl-C is meant for this command's jobs, and not for those that were added from elsewhere.
        is_ctrl_c = stop.number == signal.SIGINT
        if runner.stop(queued.submissions if is_ctrl_c else None, with_digest=not is_ctrl_c):
            with store.transaction() as tables:
                revision = tables.revision()
            pid = start_detached(store, lock_descriptor, revision)
            print_stderr(f"The jobs that were added to the queue go on in the background, under PID {pid}.")
    runner.close()


def _follow(store: JobStore, queued: Queued, stop: StopRequest) -> None:
    """Another process serves the queue."""
    progress = Progress(queued.revision)
    while True:
        if stop.number:
            stop_submissions(store, queued.submissions, stop)
        with store.transaction() as tables:
            news = progress.take_news(tables, queued.submissions)
            is_active = tables.has_active_jobs(queued.submissions)
            is_served = not served_submissions(store, tables).isdisjoint(queued.submissions)
        print_news(news)
        if is_active and not (is_served or stop.number):
            print_stderr("The queue has been stopped or killed.")
        if not (is_active and is_served):
            return
        time.sleep(_POLL_S)
