"""Select GPUs and run the job on them in the foreground, once or as often as `--retry` allows."""

from gpuroom.launch.attempt import Attempt
from gpuroom.launch.job import Job, shell_status
from gpuroom.launch.job_end import JobEnd
from gpuroom.launch.learned_size import select_with_learned_size
from gpuroom.launch.own_errors import harmless
from gpuroom.launch.retrying import plan_retry
from gpuroom.launch.run_options import Launch, Request
from gpuroom.launch.selection import GpuSelector, Selection, SelectionOptions
from gpuroom.launch.visibility import cuda_order_may_differ
from gpuroom.terminal.messages import print_stderr
from gpuroom_core.errors import GpuroomError, NoRoom


def supervise(launch: Launch, selector: GpuSelector, options: SelectionOptions) -> int:
    """Returns the last attempt's exit code, or minus the signal that ended it.

    Raises NoRoom if the first attempt gets no room, and Interrupted if a signal comes while no job runs.
    """
    is_learned = options.request.mem == "auto"
    selection = select_with_learned_size(selector, options, launch.key) if is_learned else selector.select(options)
    request, number, retries = Request.of(options), 1, launch.options.retries
    while True:
        job, attempt = _prepare(launch, selection, request, number)
        code, end = _run(launch, job, attempt)
        following = None
        if retries is not None and job.pid:
            with harmless("deciding whether to start the job again"):
                following = plan_retry(
                    request, selection, end, attempt=number, retries=retries, was_told_to_end=job.was_told_to_end
                )
        if following is None:
            return code
        job.unblock_signals()
        if (next_selection := _select_again(selector, following)) is None:
            return code
        request, selection, number = following, next_selection, number + 1


def _prepare(launch: Launch, selection: Selection, request: Request, number: int) -> tuple[Job, Attempt]:
    try:
        print_stderr(f"{selection.answer.reasons[0]} CUDA_VISIBLE_DEVICES={selection.visible}")
        if cuda_order_may_differ(selection.seen) and (request.options.inherited or "").replace(",", "").isdecimal():
            print_stderr(
                "warning: this node's cards differ, and the inherited CUDA_VISIBLE_DEVICES was read in nvidia-smi's "
                "order."
            )
        return Job(launch.command), Attempt(launch, selection, request, number)
    except BaseException:
        selection.release()
        raise


def _run(launch: Launch, job: Job, attempt: Attempt) -> tuple[int, JobEnd | None]:
    try:
        job.start(attempt.environment)
    except (OSError, ValueError) as error:
        attempt.abandon()
        print_stderr(f"Cannot run '{launch.command[0]}': {getattr(error, 'strerror', error)}.")
        return 127 if isinstance(error, FileNotFoundError) else 126, None
    attempt.watch(job.pid, job.send)
    code = job.wait()
    return code, attempt.finish(shell_status(code))


def _select_again(selector: GpuSelector, request: Request) -> Selection | None:
    """If this fails, the exit status is still the job's."""
    with harmless("asking for room again"):
        try:
            return selector.select(request.options)
        except GpuroomError as error:
            first, *others = error.reasons if isinstance(error, NoRoom) else [str(error)]
            print_stderr(f"--retry: The job is not started again. {first}", *others)
    return None
