"""The shell that runs a queued command."""

import shutil


def shell_command(script: str, *arguments: str, pipefail: bool = False) -> list[str]:
    """People write their commands for bash. Over SSH it would read ~/.bashrc, which can change the chosen GPUs."""
    bash = shutil.which("bash")
    return [*([bash, "--norc", *["-o", "pipefail"] * pipefail] if bash else ["/bin/sh"]), "-c", script, *arguments]
