"""The shell that runs a queued command."""

import os
import shutil


def in_locale(command: str) -> str:
    """The text that gives a program the bytes of the user's UTF-8 file, whatever the locale is."""
    return os.fsdecode(command.encode())


def shell_command(script: str, *arguments: str, pipefail: bool = False) -> list[str]:
    """People write their commands for bash. Over SSH it would read ~/.bashrc, which can change the chosen GPUs."""
    bash, options = shutil.which("bash"), ["-o", "pipefail"] if pipefail else []
    shell = [bash, "--norc", *options] if bash else ["/bin/sh"]
    return [*shell, "-c", in_locale(script), *arguments]
