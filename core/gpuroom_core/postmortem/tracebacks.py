"""Follow the Python tracebacks of one process, line by line, and find the user's own line in each."""

import re
from dataclasses import dataclass

from msgspec.structs import replace

from gpuroom_core.text import printable
from gpuroom_core.wire.failure import SourceLine
from gpuroom_core.wire.report import MAX_NAME_CHARS, MAX_TEXT_CHARS

_SOURCE_CHARS = 240
# Other processes can write into the middle of a traceback. After this many such lines it is taken to be over.
_MAX_FOREIGN_LINES = 20


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


_HEADER = _pattern(r"(?:traceback|(?P<definition>defined at)) \(most recent call last\):?[ ─╮]*$")
_CHAIN = _pattern(r"during handling of the above exception|the above exception was the direct cause")
_TASK = _pattern(r"(?:exception in thread .{1,200}|process \S{1,80}|-- process (?P<rank>[0-9]{1,6}) terminated .*):$")
_IGNORED = _pattern(r"exception ignored |error in atexit|--- logging error ---")
_LINE = r"(?P<line>[0-9]{1,9})"
_FRAME = _pattern(rf'file "(?P<file>[^"]{{1,1024}})", line {_LINE}(?:, in (?P<function>\S+)(?: +\*+)?)?$')
# These are the frames of Rich and of IPython. Both show several numbered source lines, and mark the one that ran.
_DECORATED_FRAMES = (
    _pattern(rf"│ (?P<file>[^ │]{{1,1024}}):{_LINE} in (?P<function>\S+) *│$"),
    _pattern(rf"file (?P<file>\S{{1,1024}}):{_LINE}(?:, in (?P<function>[^ (]+).*)?$"),
    _pattern(rf"cell (?P<file>in ?\[[0-9]+\]), line {_LINE}(?:, in (?P<function>[^ (]+).*)?$"),
)
_MARKED_SOURCE = _pattern(r"(?:-{1,8}>|│ ❱) *[0-9]+ (?P<text>.*)")
_EXCEPTION = _pattern(r"(?P<name>[a-z_][\w.<>]{0,200})(?:\([\w.]{1,80}\))?(?::(?: |$)|$)")
_USUAL_NAME = _pattern(r"(?:[\w.]error|exception|keyboardinterrupt)$")
_UNUSUAL_NAME = re.compile(r"\.[A-Z]\w+$|^[A-Z][a-z]+[A-Z]\w+$")
_NOT_USER_CODE = _pattern(
    r"(?:site|dist)-packages/|(?:^|/)lib(?:64)?/python[0-9]|/(?:python[0-9]*|\w*conda[0-9]?|envs/[^/]+)/lib/"
    r"|^<(?!stdin>|ipython-input)|\.(?:pyx|pxd|pxi)$|/sitecustomize\.py$|/huggingface/modules/"
    r"|torchinductor|torch_compile_cache|__autograph_generated|eval_with_key"
    r"|/bin/[^/.]+$|(?:env|envs/[^/]+|conda[0-9]?|/usr|local)/bin/[^/]+$"
)
_ENGINES = {"/vllm/": "vLLM", "/sglang/": "SGLang"}
_DIGITS_AS_ZERO = str.maketrans("123456789", "0" * 9)


@dataclass
class Traceback:
    """What is known of a traceback, apart from its exception."""

    task: str = ""  # the thread or child process that Python named above it
    rank: int | None = None
    is_chained: bool = False
    is_ignored: bool = False  # Python printed it and went on, as it does for an error in a destructor
    is_definition: bool = False  # TensorFlow shows where the failed operation was defined, and then the bare message
    has_frames: bool = False
    location: SourceLine | None = None
    engine: str | None = None


@dataclass
class Message:
    """A line that is no frame and no source code."""

    text: str
    exception_name: str | None = None
    traceback: Traceback | None = None


class TracebackReader:
    def __init__(self) -> None:
        self._open: Traceback | None = None
        self._announced: Traceback | None = None  # set by a line that says what the next traceback is
        self._last = Traceback()
        self._margin = ""  # what a logger puts before each line, with its digits as zeros
        self._frame_indent = 0
        self._follows_frame = False
        self._is_user_frame = False
        self._is_decorated = False
        self._last_source = ""
        self._foreign_lines = 0

    def read(self, line: str) -> Message | None:
        """Return None for a line that only belongs to a traceback."""
        if self._margin and line[: len(self._margin)].translate(_DIGITS_AS_ZERO) == self._margin:
            line = line[len(self._margin) :]
        text = " ".join(line.split())
        if not text or self._read_start(text) or self._read_frame(line, text):
            return None
        name = self._exception_name(text)
        if self._open and self._read_source(line, text, name):
            return None
        self._follows_frame = False
        traceback = self._open
        if name:
            if traceback:
                self._last, self._open = traceback, None
            return Message(text, name, traceback)
        self._foreign_lines += 1
        if self._foreign_lines > _MAX_FOREIGN_LINES:
            self._open, self._announced, self._margin = None, None, ""
        return Message(text, None, traceback if traceback and traceback.is_definition else None)

    def _read_start(self, text: str) -> bool:
        if _CHAIN.match(text):
            last = self._last
            self._announced = Traceback(last.task, last.rank, is_chained=True, is_ignored=last.is_ignored)
        elif task := _TASK.match(text):
            self._announced = Traceback(text, int(task["rank"]) if task["rank"] else None)
        elif _IGNORED.match(text):
            self._announced = Traceback(is_ignored=True)
        elif text[-1] in ":)╮" and (header := _HEADER.search(text)):
            self._begin().is_definition = bool(header["definition"])
        else:
            return False
        self._foreign_lines = 0
        return True

    def _begin(self) -> Traceback:
        self._open, self._announced = self._announced or Traceback(), None
        self._follows_frame = self._is_user_frame = self._is_decorated = False
        self._frame_indent = 0
        return self._open

    def _read_frame(self, line: str, text: str) -> bool:
        frame = _FRAME.search(line) if '", ' in line else None
        is_decorated = frame is None
        if frame is None and self._open:
            frame = next(filter(None, (pattern.match(text) for pattern in _DECORATED_FRAMES)), None)
        if frame is None:
            return False
        traceback = self._open or self._begin()
        before = line[: frame.start()]
        if margin := before.rstrip():
            self._margin = margin.translate(_DIGITS_AS_ZERO)
        self._frame_indent = len(before) - len(margin)
        self._follows_frame, self._is_decorated, self._foreign_lines = True, is_decorated, 0

        file = frame["file"].replace("\\", "/")
        traceback.has_frames = True
        traceback.engine = next((name for part, name in _ENGINES.items() if part in file.lower()), traceback.engine)
        self._is_user_frame = not _NOT_USER_CODE.search(file)
        if self._is_user_frame:
            function = frame["function"] and printable(frame["function"], MAX_NAME_CHARS)
            traceback.location = SourceLine(printable(file, MAX_TEXT_CHARS), int(frame["line"]), function)
        return True

    def _read_source(self, line: str, text: str, exception_name: str | None) -> bool:
        indent = len(line) - len(line.lstrip())
        if marked := _MARKED_SOURCE.match(text):
            self._keep_source(marked["text"].strip("│ "))
        elif self._is_decorated:
            return indent > self._frame_indent or text[0] in "│╰"
        elif not (self._open and self._open.has_frames):
            return False
        elif indent > self._frame_indent or (indent == self._frame_indent and self._awaits_source(exception_name)):
            if self._follows_frame:
                self._keep_source(line.strip())
        else:
            return False
        self._follows_frame = False
        return True

    def _awaits_source(self, exception_name: str | None) -> bool:
        """A pasted traceback can have lost its indentation. Then the source is the line that follows its frame."""
        return self._follows_frame and not exception_name and not (self._open and self._open.is_definition)

    def _keep_source(self, text: str) -> None:
        self._last_source = text
        if self._is_user_frame and self._open and self._open.location:
            self._open.location = replace(self._open.location, text=printable(text, _SOURCE_CHARS))

    def _exception_name(self, text: str) -> str | None:
        if not (found := _EXCEPTION.match(text)):
            return None
        name = found["name"]
        if _USUAL_NAME.search(name):
            return name
        if self._open and (_UNUSUAL_NAME.search(name) or self._last_source.startswith(f"raise {name}")):
            return name
        return None
