"""Print why nothing fits here, and the command that runs the same on a node that has room."""

import os
import shlex
import sys
from itertools import pairwise

from gpuroom.backends.run_records import current_folder
from gpuroom.terminal.messages import print_stderr
from gpuroom_agent.processes.redaction import HIDDEN, redact_command
from gpuroom_core.errors import NoRoom

_PLACEHOLDER = "SECRET"


def print_refusal(refusal: NoRoom) -> None:
    lines = list(refusal.reasons)
    if refusal.nodes_with_room:
        node, arguments = refusal.nodes_with_room[0], sys.argv[1:]
        command = command_on(node, arguments)
        how = "pipe the same commands into this line" if _reads_stdin(arguments) else "copy this line"
        fill_in = f" Replace {_PLACEHOLDER} with the real value." if _PLACEHOLDER in command else ""
        lines += [f"To run it on {node}, {how}. It needs your files there too.{fill_in}", f"  {command}"]
    print_stderr(*lines)


def command_on(node: str, arguments: list[str]) -> str:
    """This output often goes to a log, so a secret in the command is hidden, and the user must fill it in."""
    words = ["gpuroom", *_without_node(arguments)]
    command = shlex.join(_without_secret(word, previous) for previous, word in pairwise(["", *words]))
    # A command over SSH starts without the user's virtual environment.
    if not sys.prefix.startswith("/usr"):
        command = f'PATH={shlex.quote(os.path.dirname(sys.executable))}:"$PATH" {command}'
    if folder := current_folder():
        command = f"cd {shlex.quote(folder)} && {command}"
    return shlex.join(["ssh", *["-t"] * (not _reads_stdin(arguments)), *["--"] * node.startswith("-"), node, command])


def _without_secret(word: str, previous: str) -> str:
    if redact_command([previous, word]) == redact_command([previous, HIDDEN]) and word != HIDDEN:
        return _PLACEHOLDER
    shown = redact_command([word])
    return shown.replace(HIDDEN, _PLACEHOLDER) if HIDDEN in shown and HIDDEN not in word else word


def _reads_stdin(arguments: list[str]) -> bool:
    return arguments[:1] == ["queue"] and "-" in arguments


def _without_node(arguments: list[str]) -> list[str]:
    """Also hides the URLs of `--notify`. The job's own arguments, after `--`, stay as they are."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    kept, words = list[str](), iter(arguments[:end])
    for word in words:
        name, has_value, _ = word.partition("=")
        if name in ("--node", "--notify") and not has_value:
            next(words, None)
        kept += [] if name == "--node" else [name, _PLACEHOLDER] if name == "--notify" else [word]
    return kept + arguments[end:]
