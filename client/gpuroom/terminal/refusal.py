"""Print why nothing fits here, and the command that runs the same on a node that has room."""

import os
import shlex
import sys

from gpuroom.backends.run_records import current_folder
from gpuroom.terminal.messages import print_stderr
from gpuroom_agent.processes.redaction import HIDDEN, redact_command
from gpuroom_core.errors import NoRoom


def print_refusal(refusal: NoRoom) -> None:
    lines = list(refusal.reasons)
    if refusal.nodes_with_room:
        node = refusal.nodes_with_room[0]
        lines += [f"To run it on {node}, if your files are there too:", f"  {command_on(node, sys.argv[1:])}"]
    print_stderr(*lines)


def command_on(node: str, arguments: list[str]) -> str:
    """This output often goes to a log, so a secret in the command is hidden, and the user must fill it in."""
    words = ["gpuroom", *_without_node(arguments)]
    shown = redact_command(words)
    command = shown if HIDDEN in shown else shlex.join(words)
    # A command over SSH starts without the user's virtual environment.
    if not sys.prefix.startswith("/usr"):
        command = f'PATH={shlex.quote(os.path.dirname(sys.executable))}:"$PATH" {command}'
    if folder := current_folder():
        command = f"cd {shlex.quote(folder)} && {command}"
    return shlex.join(["ssh", "-t", *["--"] * node.startswith("-"), node, command])


def _without_node(arguments: list[str]) -> list[str]:
    """Also hides the URLs of `--notify`. The job's own arguments, after `--`, stay as they are."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    kept, words = list[str](), iter(arguments[:end])
    for word in words:
        name, has_value, _ = word.partition("=")
        if name in ("--node", "--notify") and not has_value:
            next(words, None)
        kept += [] if name == "--node" else [name, HIDDEN] if name == "--notify" else [word]
    return kept + arguments[end:]
