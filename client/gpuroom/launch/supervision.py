"""Select GPUs and run the job on them in the foreground, once or as often as `--retry` allows."""

from gpuroom.jobs.run_entry import RunEntry
from gpuroom.launch.attempt import Attempt
from gpuroom.launch.job import Job, shell_status
from gpuroom.launch.learned_size import select_with_learned_size
from gpuroom.launch.own_errors import harmless
from gpuroom.launch.retrying import request_for
from gpuroom.launch.run_options import Launch, Request
from gpuroom.launch.selection import GpuSelector, Selection, SelectionOptions
from gpuroom.launch.visibility import cuda_order_may_differ
from gpuroom.terminal.messages import print_stderr
from gpuroom_agent.processes.error_file import ErrorFile
from gpuroom_core.errors import GpuroomError, NoRoom


def supervise(launch: Launch, selector: GpuSelector, options: SelectionOptions, entry: RunEntry) -> int:
    """Returns the last attempt's exit code, or minus the signal that ended it.

    Raises NoRoom if the first attempt gets no room, and Interrupted if a signal comes while no job runs.
    """
    if options.request.mem == "auto":
        selection = select_with_learned_size(selector, options, launch.key, entry.sweep_peak_bytes())
    else:
        selection = selector.select(options)
    request, number = Request.of(options), 1
    while True:
        job, attempt = _prepare(launch, selection, request, number)
        code, following = _run(launch, job, attempt, entry)
        if following is None:
            return code
        job.unblock_signals()
        if (next_selection := _select_again(selector, following)) is None:
            entry.end_without_start(shell_status(code), "no room for its next attempt")
            return code
        request, selection, number = following, next_selection, number + 1


def print_choice(selection: Selection, request: Request) -> None:
    print_stderr(f"{selection.answer.reasons[0]} CUDA_VISIBLE_DEVICES={selection.visible}")
    if cuda_order_may_differ(selection.seen) and (request.options.inherited or "").replace(",", "").isdecimal():
        print_stderr(
            "warning: this node's cards differ, and the inherited CUDA_VISIBLE_DEVICES was read in nvidia-smi's order."
        )


def _prepare(launch: Launch, selection: Selection, request: Request, number: int) -> tuple[Job, Attempt]:
    try:
        print_choice(selection, request)
        return Job(launch.command), Attempt(launch, selection, request, number, ErrorFile.of_this_process())
    except BaseException:
        selection.release()
        raise


def _run(launch: Launch, job: Job, attempt: Attempt, entry: RunEntry) -> tuple[int, Request | None]:
    """Returns the exit code, and the request for the next attempt if there is one."""
    try:
        job.start(attempt.environment)
    except (OSError, ValueError) as error:
        attempt.abandon()
        reason = f"Cannot run '{launch.command[0]}': {getattr(error, 'strerror', error)}."
        print_stderr(reason)
        status = 127 if isinstance(error, FileNotFoundError) else 126
        entry.end_without_start(status, "command not found or not runnable", reason)
        return status, None
    attempt.watch(job.pid, job.send)
    entry.start(attempt, job.pid)
    code = job.wait()
    ended = attempt.finish(shell_status(code), entry.listed(), was_told_to_end=job.was_told_to_end)
    entry.end(ended)
    return code, request_for(ended.following, attempt.request.options) if ended.following else None


def _select_again(selector: GpuSelector, request: Request) -> Selection | None:
    """If this fails, the exit status is still the job's."""
    with harmless("asking for room again"):
        try:
            return selector.select(request.options)
        except GpuroomError as error:
            first, *others = error.reasons if isinstance(error, NoRoom) else [str(error)]
            print_stderr(f"--retry: The job is not started again. {first}", *others)
    return None
