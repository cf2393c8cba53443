"""Shorten a process's command line to what tells it from the user's other processes.

This runs for every process of a cluster's listing. So it reads only the start of a line, and copies the rest.
"""

import re

from gpuroom_core.wire.report import Identity

# The agent puts quotes only around an argument that has a space or is empty.
_WORD = r"""(?:'[^']*'(?:"'"'[^']*')*(?!\S)|\S+)"""
_FIRST_WORD = re.compile(_WORD)
_PYTHON = re.compile(r"(?:i?python|pypy)[\d.]*[dmt]?")
# Python's own options, and then its module, its code or its script. Options can be joined, as in `-um`.
_FLAGS = r"[bBdEiIOPqRsSuvx]"
_PYTHON_ARGUMENTS = re.compile(
    rf"(?: -{_FLAGS}+(?!\S)| -{_FLAGS}*[WX] ?{_WORD}| --check-hash-based-pycs \S+| --(?!\S))*+"
    rf"(?: -{_FLAGS}*m ?(?P<module>\S+)| -{_FLAGS}*c ?(?P<code>{_WORD})| (?!-)(?P<script>{_WORD}))"
)
# These programs run a script that their arguments name.
_LAUNCHERS = frozenset(
    """torchrun torch.distributed.run torch.distributed.launch accelerate accelerate-launch accelerate.commands.launch
    deepspeed deepspeed.launcher.launch deepspeed.launcher.runner debugpy pydevd.py pdb cProfile""".split()  # noqa: SIM905
)
_LAUNCHED = re.compile(r" (?:(?:-m|--module) (?P<module>[A-Za-z_][\w.]*)|(?P<script>'[^']*\.py'|[^\s=]+\.py))(?!\S)")
# DeepSpeed and torch.distributed.launch put this before the user's own arguments.
_RANK_ARGUMENT = re.compile(r"\A --local[_-]rank=\d+(?!\S)")
# The arguments of these workers are only ports and file descriptors.
_WORKERS = {
    "default_worker.py": ("/ray/", "Ray worker"),
    "setup_worker.py": ("/ray/", "Ray worker"),
    "joblib.externals.loky.backend.popen_loky_posix": ("", "joblib worker"),
}
_MULTIPROCESSING = re.compile(r"'?from multiprocessing\.(?:spawn|forkserver) import ")
# Jupyter gives a kernel of any language a connection file, which is named after the kernel's id.
_CONNECTION_FILE = re.compile(r"/kernel-(?:v\d-?)?([0-9a-f]{8})[\w-]*\.json")
_PYTHON_KERNEL = re.compile(r"(?:-m |/)(?:ipykernel_launcher|colab_kernel_launcher)(?:\.py)?(?!\S)|-m ipykernel -")


def short_command(identity: Identity) -> str | None:
    """None if the command line is unknown or hidden."""
    if not (command := identity.command) or not (first := _FIRST_WORD.match(command)):
        return command or None
    if is_jupyter_kernel(command):
        return identity.notebook or _unnamed_kernel(command)
    name, end = _file_name(first[0]), first.end()
    if _PYTHON.fullmatch(name) and (found := _PYTHON_ARGUMENTS.match(command, end)):
        if code := found["code"]:
            return (
                "multiprocessing worker"
                if _MULTIPROCESSING.match(code)
                else f"{name} -c {command[found.start('code') :]}"
            )
        name, end = found["module"] or _file_name(found["script"]), found.end()
    if name in _LAUNCHERS and (found := _LAUNCHED.search(command, end)):
        name, end = found["module"] or _file_name(found["script"]), found.end()
    if (worker := _WORKERS.get(name)) and worker[0] in command[:end]:
        return worker[1]
    arguments = command[end:]
    return name + (arguments if identity.local_rank is None else _RANK_ARGUMENT.sub("", arguments))


def is_jupyter_kernel(command: str) -> bool:
    return "kernel" in command and bool(_PYTHON_KERNEL.search(command) or _CONNECTION_FILE.search(command))


def _unnamed_kernel(command: str) -> str:
    found = _CONNECTION_FILE.search(command)
    return f"Jupyter kernel {found[1]}" if found else "Jupyter kernel"


def _file_name(word: str) -> str:
    # A title such as `ray::Actor/3` is no path.
    if "/" not in word or ":" in word.partition("/")[0]:
        return word
    path = word[1:-1] if word[0] == word[-1] == "'" else word
    return path.removesuffix("/__main__.py").rstrip("/").rpartition("/")[2] or word
