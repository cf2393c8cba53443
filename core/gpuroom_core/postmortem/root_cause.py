"""Choose, of all the errors in a log, the one that ended the job."""

from dataclasses import dataclass

from gpuroom_core.postmortem.tracebacks import Traceback
from gpuroom_core.wire.failure import Failure

# This many lines of ordinary output after an error show that the job went on.
_WENT_ON_LINES = 20
# Other ranks can go on for a while after one has died, and a scheduler's epilogue can be long.
_LONG_AFTER_LINES = 200
# An error's own message can have a few lines that look like ordinary output.
_MESSAGE_LINES = 3


@dataclass
class LoggedError:
    failure: Failure
    process: str
    is_exception: bool
    traceback: Traceback | None
    is_bystander: bool = False  # torchrun lists it among the failures that were not the first


class RootCause:
    """Errors with little ordinary output between them are one crash. The last crash of a log ended the job."""

    def __init__(self, is_one_crash: bool = False) -> None:
        self._is_one_crash = is_one_crash
        self._cause: LoggedError | None = None
        self._last: LoggedError | None = None
        self._lines_since_cause = 0
        self._lines_since_last = 0
        self._survived_oom = False
        self._warned_of_oom = False

    @property
    def is_counting(self) -> bool:
        """Whether more ordinary output could still change the result."""
        return self._cause is not None and self._lines_since_cause < _LONG_AFTER_LINES

    def add_ordinary_line(self) -> None:
        if not self._is_one_crash:
            self._lines_since_cause += 1
            self._lines_since_last += 1

    def add_oom_warning(self) -> None:
        if self._cause is None or self._lines_since_cause >= _WENT_ON_LINES:
            self._warned_of_oom = True

    def add_first_failed_rank(self, rank: int) -> None:
        if self._cause and self._cause.failure.rank is None:
            self._cause.failure.rank = rank

    def add(self, error: LoggedError) -> None:
        cause = self._cause
        if cause is None or self._went_on(cause, error):
            self._survived_oom |= cause is not None and cause.failure.kind == "gpu_oom"
            self._cause, self._lines_since_cause = error, 0
        elif _explains_more(error, cause):
            if self._is_linked(cause, error):
                _fill_in(error.failure, cause.failure)
            # The output between printed errors adds up, since a job can catch an OOM every few steps.
            if error.traceback:
                self._lines_since_cause = 0
            self._cause = error
        elif self._is_linked(cause, error) or (cause.traceback is None and cause.process in ("", error.process)):
            # A native library prints its error, and Python then raises a vaguer one that has the user's line.
            _fill_in(cause.failure, error.failure)
        self._last, self._lines_since_last = error, 0

    def result(self) -> Failure | None:
        if self._cause is None:
            return None
        failure = self._cause.failure
        # A memory error is worth reporting even if much output follows. Any other was evidently handled.
        if failure.kind == "other_error" and self._lines_since_cause >= (
            _LONG_AFTER_LINES if self._cause.traceback else _WENT_ON_LINES
        ):
            return None
        # A library can warn of the very OOM that then ends the job.
        failure.survived_oom = self._survived_oom or (self._warned_of_oom and failure.kind != "gpu_oom")
        return failure

    def _went_on(self, cause: LoggedError, error: LoggedError) -> bool:
        if self._is_one_crash or (error.traceback and error.traceback.is_chained):
            return False
        if cause.traceback and (error.failure.is_secondary or error.failure.source == "torchrun"):
            return self._lines_since_cause >= _LONG_AFTER_LINES
        # A job that has printed an OOM and survived it before needs less proof the next time.
        is_routine = self._survived_oom and cause.failure.kind == "gpu_oom" and not cause.is_exception
        if self._lines_since_cause >= (1 if is_routine else _WENT_ON_LINES):
            return True
        return _is_new_exception(cause, error)

    def _is_linked(self, cause: LoggedError, error: LoggedError) -> bool:
        """Whether the error is chained to the cause, or is a part of its message."""
        if self._is_one_crash or (error.traceback and error.traceback.is_chained and _same_process(cause, error)):
            return True
        if cause is not self._last or self._lines_since_last > _MESSAGE_LINES:
            return False
        is_wrapped = cause.failure.is_secondary and not error.failure.is_secondary
        return _same_process(cause, error) and (is_wrapped or not error.is_exception or error.traceback is None)


def _is_new_exception(cause: LoggedError, error: LoggedError) -> bool:
    """Whether the same process raised an unrelated exception, which it could only do if it had gone on."""
    if not error.is_exception or not _same_process(cause, error):
        return False
    if error.failure.is_secondary or cause.failure.is_secondary or cause.failure.kind in ("killed", "stopped"):
        return False
    if error.traceback is None:
        return error.failure.kind == "other_error" and cause.traceback is None and cause.failure.kind == "gpu_oom"
    if error.failure.kind == cause.failure.kind != "other_error":
        return False
    if error.failure.kind != "other_error" and not cause.is_exception and cause.failure.source in ("NCCL", "llama.cpp"):
        return False
    # A launcher has no prefix either, but its traceback has none of the user's code.
    return not (cause.failure.location and not error.failure.location)


def _same_process(first: LoggedError, second: LoggedError) -> bool:
    """Ranks that write without a prefix can still be told apart by their GPUs."""
    gpus = {first.failure.gpu, second.failure.gpu} - {None}
    return first.process == second.process and len(gpus) < 2


def _explains_more(error: LoggedError, cause: LoggedError) -> bool:
    if _weight(error) != _weight(cause):
        return _weight(error) > _weight(cause)
    if error.failure.kind in ("other_error", "killed", "stopped") or not _same_process(cause, error):
        return False
    if error.traceback and error.traceback.is_chained:
        return False
    # Of the memory errors of one process the last was fatal, unless it only repeats an exception.
    return error.is_exception or not cause.is_exception or error.failure.kind != cause.failure.kind


def _weight(error: LoggedError) -> tuple[int, bool]:
    failure = error.failure
    if failure.is_secondary:
        level = 0
    elif failure.kind in ("other_error", "killed", "stopped"):
        level = 1
    elif failure.kind == "gpu_oom_hint":
        level = 2
    elif failure.kind in ("gpu_oom", "host_ram") and failure.requested_bytes is None:
        # Libraries wrap a GPU's error in Python's MemoryError, but the kernel and the schedulers are never wrong.
        level = 3 if failure.kind == "gpu_oom" or failure.source in ("Python", "C++") else 4
    else:
        level = 5 if failure.kind in ("model_too_big", "no_batch_size") else 4
    return level, not error.is_bystander


def _fill_in(failure: Failure, related: Failure) -> None:
    failure.location = failure.location or related.location
    failure.engine = failure.engine or related.engine
    if failure.rank is None:
        failure.rank = related.rank
    if failure.gpu is None and failure.kind == related.kind:
        failure.gpu = related.gpu
