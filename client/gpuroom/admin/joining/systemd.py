"""The agent as a systemd unit."""

import subprocess
from importlib import resources

from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable

UNIT = "gpuroom-agent.service"
_DEFAULT_EXEC_START = "ExecStart=/usr/local/bin/gpuroom agent"
_TIMEOUT_S = 120


def unit_text(python: str, *, managed: bool) -> str:
    if not python.isprintable() or set(python) & set("\"'\\$"):
        raise GpuroomError(f"systemd cannot run {python}. Install gpuroom in a folder with a plainer name.")
    # -P: never import from the working folder.
    start = f'ExecStart="{python.replace("%", "%%")}" -P -m gpuroom agent{" --managed" if managed else ""}'
    return resources.files("gpuroom.admin.joining").joinpath(UNIT).read_text().replace(_DEFAULT_EXEC_START, start)


def start_unit() -> None:
    """Uses `restart`, because an agent that is already running still has the previous token."""
    for arguments in (["daemon-reload"], ["enable", UNIT], ["restart", UNIT]):
        command = ["systemctl", *arguments]
        try:
            result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_S)
            cause = (result.stderr.strip() or f"exit status {result.returncode}") if result.returncode else None
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = str(error)
        if cause:
            raise GpuroomError(
                f"The files are in place, but `{' '.join(command)}` failed: {printable(cause, 300)}. "
                f"Read `journalctl -u {UNIT}`, and run this again."
            )
