"""Read a file with one shell command a line. A mistake is found now, and not in the night."""

import io
import re
import subprocess
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from gpuroom.job_queue.shell import shell_command
from gpuroom_core.command_lines import simple_commands, without_comment
from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable
from gpuroom_core.units import KIB, MIB

MAX_COMMANDS = 20_000
MAX_FILE_BYTES = 16 * MIB
MAX_COMMAND_CHARS = 16 * KIB
_KEYWORDS = {"if", "then", "elif", "else", "fi", "for", "while", "until", "do", "done", "case", "in", "esac", "select"}
# On a line of its own, each of these would have no effect on the other lines.
_SETUP = re.compile(
    r"(?:cd|pushd|popd|export|declare|unset|set|shopt|alias|ulimit|umask|module|ml)(?: .*)?|(?:\.|source) \S+"
    r"""|(?:conda|mamba|micromamba|source) activate\b.*|eval "?SUBSTITUTION"?""",
)
_CONTINUING = ("&&", "|")
_FUNCTION = re.compile(r"(?:function )?[\w-]+ ?\(\) ?\{.*\}")
_CHOOSES_GPUS = re.compile(r"""CUDA_VISIBLE_DEVICES=['"]?(?!\$\{?CUDA_VISIBLE_DEVICES)[\w$`]""")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)


def read_commands(file: BinaryIO, name: str) -> list[str]:
    """Raises GpuroomError."""
    content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise GpuroomError(f"{name} is larger than the limit of 16 MiB. Divide it.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise GpuroomError(f"{name} is not UTF-8 text. Save it as that.")
    commands: list[str] = []
    checked_shapes: set[str] = set()
    for number, command in _joined_lines(io.StringIO(text, newline=None)):
        if len(commands) == MAX_COMMANDS:
            raise GpuroomError(f"{name} has more than {MAX_COMMANDS:,} commands, which is the limit. Divide it.")
        if mistake := _find_mistake(command, checked_shapes):
            raise GpuroomError(f"{name}, line {number} ({printable(command, 60)}): {mistake} Nothing was queued.")
        commands.append(command)
    if not commands:
        raise GpuroomError(f"{name} has no command. Write one shell command on each line.")
    return commands


def _joined_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each command, with the number of its first line."""
    start, begun, indent, is_after_comment = 0, "", 0, False
    for number, line in enumerate([*lines, ""], 1):
        if line.lstrip().startswith("#"):
            is_after_comment = True
            continue
        # People comment out one line of a continued command. If that was its last, a new command starts here.
        own_indent = len(line) - len(line.lstrip())
        is_new = is_after_comment and own_indent <= indent and not line.lstrip().startswith("-")
        if begun and is_new and not begun.rstrip().endswith(_CONTINUING):
            yield start, begun.rstrip()
            begun = ""
        start, indent = (start, indent) if begun else (number, own_indent)
        text, is_after_comment = begun + line.rstrip(), False
        text = without_comment(text).strip() if "#" in line and len(text) <= MAX_COMMAND_CHARS else text.lstrip()
        backslashes = len(text) - len(text.rstrip("\\"))
        if line.strip() and len(text) <= MAX_COMMAND_CHARS and (backslashes % 2 or text.endswith(_CONTINUING)):
            begun = text[:-1] if backslashes else f"{text} "
            continue
        # A script that starts its jobs with `&` ends with `wait`. The queue does the work of both.
        command, begun = re.sub(r"(?<![&\\])&$", "", text.rstrip()).rstrip(), ""
        if command not in ("", "wait"):
            yield start, command


def _find_mistake(command: str, checked_shapes: set[str]) -> str | None:
    if len(command) > MAX_COMMAND_CHARS:
        return f"The command is longer than the limit of {MAX_COMMAND_CHARS:,} characters. Put it into a script."
    parts = list(simple_commands(re.sub(r"(?:\$|(?<==))\([^()]*\)", "SUBSTITUTION", command)))
    if command.startswith("-"):
        return "It starts with an option. If it continues the line before, end that line with a backslash."
    others = [words for words in parts if not _only_prepares(words)]
    if _FUNCTION.fullmatch(command) or (
        parts and _only_prepares(parts[-1]) and all(words[0] == "mkdir" for words in others)
    ):
        return (
            "Each line runs in its own shell, so this line would not affect the others. Run it before "
            "`gpuroom queue`, which keeps your folder and environment, or join it to each command with &&."
        )
    if any(_CHOOSES_GPUS.match(word) for words in parts for word in words):
        return (
            "gpuroom chooses the GPUs, so remove CUDA_VISIBLE_DEVICES. To allow only some, set it for `gpuroom queue`."
        )
    if any(words[0].rpartition("/")[2] == "gpuroom" and words[1:2] == ["run"] for words in parts):
        return "The queue does what `gpuroom run` does. Remove that, and give its flags to `gpuroom queue`."
    return _find_syntax_error(command, checked_shapes)


def _only_prepares(words: list[str]) -> bool:
    return bool(_SETUP.fullmatch(" ".join(words)) or all(map(_ASSIGNMENT.fullmatch, words)))


def _find_syntax_error(command: str, checked_shapes: set[str]) -> str | None:
    """The lines of a sweep differ only in their words, so the shell needs to check only one of them."""
    shape = re.sub(r"[\w./:,+@%-]+", lambda word: word[0] if word[0] in _KEYWORDS else "w", command)
    if shape in checked_shapes:
        return None
    checked_shapes.add(shape)
    shell, *arguments = shell_command(command)
    result = subprocess.run([shell, *arguments[:-2], "-n", *arguments[-2:]], capture_output=True, env={})
    if result.returncode == 0:
        return None
    said = re.sub(r"^.*?\d+: ", "", result.stderr.decode(errors="replace").partition("\n")[0])
    return (
        f"The shell cannot read it ({printable(said, 100)}). Each line must be a whole command. To queue the commands "
        "of a loop, let the loop print them into `gpuroom queue -`."
    )
