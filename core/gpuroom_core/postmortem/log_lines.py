"""Turn raw log text into clean lines, each with the process that wrote it."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# Of a longer line only the two ends are read. An error either starts its line or follows a progress bar.
MAX_LINE_CHARS = 8192

_ESCAPE = re.compile(r"\x1b\[[0-9;?]{0,20}[a-zA-Z]")
_PROGRESS_BAR = re.compile(r".*(?:it/s|s/it|b/s)[^\]]{0,200}\](?=.)|.*(?=\[rank[0-9]{1,6}\]:)", re.IGNORECASE)
_CLOCK = r"[0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]{1,9})?"
_PREFIX = re.compile(
    "(?:"
    + "|".join(
        (
            r"\[rank(?P<rank>[0-9]{1,6})\]:",
            r"(?P<process>\[default[0-9]{1,4}\]:"  # torchrun --tee
            r"|\([\w.: -]{0,80}pid=[0-9]{1,9}[^)]{0,60}\)"  # Ray and vLLM
            r"|\[[0-9]{1,9},[0-9]{1,6}\]<std(?:err|out)>:"  # mpirun --tag-output
            r"| {0,4}[0-9]{1,5}:(?= |$))",  # srun --label
            rf"\[?(?:[0-9]{{4}}[-/][0-9]{{2}}[-/][0-9]{{2}}[t _])?{_CLOCK}(?:z|[+-][0-9]{{2}}:?[0-9]{{2}})?\]?:?",
            rf"[a-z]{{3}} [ 0-9][0-9] {_CLOCK} \S{{1,64}} \S{{1,64}}:",  # syslog
            rf"(?:error|warning|info) [0-9]{{2}}-[0-9]{{2}} {_CLOCK} \S{{1,80}}\]",  # vLLM
        )
    )
    + ") ?",
    re.IGNORECASE,
)
_MAX_PREFIXES = 6


class LogLine(NamedTuple):
    prefix: str  # the tags and times that launchers put before the text
    text: str  # with its indentation
    process: str = ""  # empty if the line does not say
    rank: int | None = None


def clean_lines(raw_lines: Iterable[str]) -> Iterator[LogLine]:
    """Leave out blank lines, and gpuroom's own messages, which quote errors and give advice about them."""
    is_own_message = False
    for raw_line in raw_lines:
        # A progress bar redraws itself after a carriage return, and each drawing counts as a line.
        for piece in raw_line.splitlines():
            line = _split_prefix(_plain_text(piece))
            if not line.text:
                continue
            is_own_message = line.text[:8].lower() == "gpuroom:" or (is_own_message and line.text[0] == " ")
            if not is_own_message:
                yield line


def _plain_text(text: str) -> str:
    if len(text) > MAX_LINE_CHARS:
        text = f"{text[: MAX_LINE_CHARS // 2]} {text[-MAX_LINE_CHARS // 2 :]}"
    if not text.isprintable():
        # An error that was pasted from a chat or a web page can hold other kinds of space.
        text = re.sub(r"\s", " ", _ESCAPE.sub("", text).expandtabs(4)).lstrip("\ufeff")
    text = text.rstrip()
    if "%|" in text and (bar := _PROGRESS_BAR.match(text)):
        return text[bar.end() :]
    return text


def _split_prefix(text: str) -> LogLine:
    end, process, rank = 0, "", None
    for _ in range(_MAX_PREFIXES):
        if not (prefix := _PREFIX.match(text, end)):
            break
        end = prefix.end()
        if prefix["rank"]:
            rank = int(prefix["rank"])
        elif prefix["process"]:
            process += prefix["process"].strip()
    return LogLine(text[:end], text[end:], process if rank is None else f"rank {rank}", rank)
