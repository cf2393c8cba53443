"""Find the error that ended a job, in its log or in an exception that the probe saw."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpuroom_core.postmortem import error_patterns
from gpuroom_core.postmortem.error_patterns import Match
from gpuroom_core.postmortem.log_lines import LogLine, clean_lines
from gpuroom_core.postmortem.oom_figures import continues_figures, read_figures
from gpuroom_core.postmortem.root_cause import LoggedError, RootCause
from gpuroom_core.postmortem.tracebacks import Message, Traceback, TracebackReader
from gpuroom_core.text import printable
from gpuroom_core.wire.failure import Failure

_QUOTE_CHARS = 240
_MAX_PROCESSES = 1024
# How many lines below an exception can still belong to its message, not counting those of a traceback.
_MESSAGE_LINES = 8
_SUMMARY_RANK = re.compile(r"rank ?: ([0-9]{1,6}) \(local_rank")


def read_failure(lines: Iterable[str]) -> Failure | None:
    """Read a log of any length in one pass."""
    reader = _LogReader(RootCause())
    for line in clean_lines(lines):
        reader.read(line)
    return reader.root_cause.result()


def read_exception(type_name: str, message: str) -> Failure:
    """Read an exception that the probe saw. Its message can hold the traceback of another process."""
    name = type_name.removeprefix("builtins.").strip() or "Exception"
    first_line, _, other_lines = message.partition("\n")
    heading = next(clean_lines([f"{name}: {first_line}"]), LogLine("", name)).text
    text = " ".join(heading.split()).removesuffix("" if message else ":")
    reader = _LogReader(RootCause(is_one_crash=True))
    reader.read_message(LogLine("", text), Message(text, name))
    for line in clean_lines([other_lines]):
        reader.read(line)
    return reader.root_cause.result() or Failure("other_error", "Python", _quote(text))


def _quote(text: str) -> str:
    """A long text is cut at a space, so that no number is cut in two."""
    quote = printable(text, _QUOTE_CHARS)
    return f"{quote.rpartition(' ')[0]} …" if quote.endswith("…") and " " in quote[-40:] else quote


@dataclass
class _Process:
    tracebacks: TracebackReader = field(default_factory=TracebackReader)
    # The latest error, whose message can go on in the next lines.
    error: LoggedError | None = None
    error_text: str = ""
    exception_name: str = ""
    lines_since_error: int = 0


class _LogReader:
    def __init__(self, root_cause: RootCause) -> None:
        self.root_cause = root_cause
        self._processes: dict[str, _Process] = {}
        # torchrun ends with a summary that has a block for each failed rank, and last the block of the first one.
        self._summary_rank: int | None = None
        self._is_first_failure = False

    def read(self, line: LogLine) -> None:
        if message := self._process(line).tracebacks.read(line.text):
            self.read_message(line, message)

    def read_message(self, line: LogLine, message: Message) -> None:
        process, text = self._process(line), message.text.lower()
        self._follow_torchrun_summary(text)
        process.lines_since_error += 1
        if process.lines_since_error > _MESSAGE_LINES:
            process.error, process.error_text, process.exception_name = None, "", ""

        match = error_patterns.match_error(text) or _match_in_message(process.exception_name, text)
        if match is None and message.exception_name:
            match = Match("other_error", "Python", 0)
        if match is None:
            self._read_other_line(process, line, text)
        elif not _was_handled(line, message, match):
            self._add_error(process, line, message, match)
        elif match.kind == "gpu_oom":
            self.root_cause.add_oom_warning()

    def _process(self, line: LogLine) -> _Process:
        if line.process not in self._processes:
            if len(self._processes) >= _MAX_PROCESSES:
                del self._processes[next(iter(self._processes))]
            self._processes[line.process] = _Process()
        return self._processes[line.process]

    def _follow_torchrun_summary(self, text: str) -> None:
        if text.startswith("root cause (first observed"):
            self._is_first_failure = True
        elif text.startswith("====="):
            self._summary_rank, self._is_first_failure = None, False
        elif rank := _SUMMARY_RANK.match(text):
            self._summary_rank = int(rank[1])
            if self._is_first_failure:
                self.root_cause.add_first_failed_rank(self._summary_rank)

    def _read_other_line(self, process: _Process, line: LogLine, text: str) -> None:
        if process.error and continues_figures(text):
            failure = process.error.failure
            process.error_text += f" {text}"
            read_figures(failure, process.error_text)
            if failure.source == "CUDA":
                failure.source = error_patterns.library_named_in(text) or "CUDA"
        elif (
            self.root_cause.is_counting
            and self._summary_rank is None
            and error_patterns.is_ordinary_output(line.prefix.lower() + text, line.text.startswith("  "))
        ):
            self.root_cause.add_ordinary_line()

    def _add_error(self, process: _Process, line: LogLine, message: Message, match: Match) -> None:
        text, traceback = message.text.lower(), message.traceback or Traceback()
        start = max(0, match.start - 60) if len(message.text) > _QUOTE_CHARS else 0
        failure = Failure(
            match.kind,
            match.source,
            _quote(message.text[start:]),
            location=traceback.location,
            rank=next((rank for rank in (line.rank, traceback.rank, self._summary_rank) if rank is not None), None),
            engine=traceback.engine,
            is_secondary=match.kind == "other_error" and error_patterns.is_secondary(text),
        )
        read_figures(failure, text)
        name = line.process + traceback.task if self._summary_rank is None else f"summary {self._summary_rank}"
        is_bystander = self._summary_rank is not None and not self._is_first_failure
        error = LoggedError(failure, name, message.exception_name is not None, message.traceback, is_bystander)
        process.error, process.error_text, process.lines_since_error = error, text, 0
        if message.exception_name:
            process.exception_name = message.exception_name.lower()
        self.root_cause.add(error)


def _match_in_message(exception_name: str, text: str) -> Match | None:
    """TensorFlow's "failed to allocate memory" is a GPU's error only by the exception some lines above it."""
    if not exception_name.endswith("resourceexhaustederror"):
        return None
    match = error_patterns.match_error(f"{exception_name}: {text}")
    return match._replace(start=0) if match and match.kind == "gpu_oom" else None


def _was_handled(line: LogLine, message: Message, match: Match) -> bool:
    if message.traceback:
        return message.traceback.is_ignored or error_patterns.is_warning(line.prefix.lower())
    if message.exception_name:
        return error_patterns.is_warning(line.prefix.lower())
    if match.kind in ("killed", "stopped"):
        return False
    text = message.text.lower()
    return error_patterns.is_warning(line.prefix.lower() + text[: match.start]) or error_patterns.tells_of_recovery(
        text
    )
