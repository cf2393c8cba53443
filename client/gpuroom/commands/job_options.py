"""The flags that `run`, `queue` and `rerun` share."""

import signal

import click

from gpuroom.commands.options import Parsed, notify_options, stacked
from gpuroom.commands.placement_options import placement_options
from gpuroom_core.errors import GpuroomError


def _parse_signal(text: str) -> signal.Signals:
    try:
        return (
            signal.Signals(int(text)) if text.isdecimal() else signal.Signals[f"SIG{text.upper().removeprefix('SIG')}"]
        )
    except (KeyError, ValueError):
        raise GpuroomError("That is not a signal. Write it like SIGUSR1.") from None


job_options = stacked(
    placement_options,
    click.option(
        "--limit/--no-limit", default=None, help="Keep the job within its --mem, with its framework's own cap."
    ),
    click.option(
        "--retry",
        "retries",
        type=click.IntRange(0, 100),
        metavar="N",
        help="If GPU memory ends the job, start it again with more room, at most N times.",
    ),
    click.option(
        "--on-near-oom", type=Parsed("signal", _parse_signal), help="Send this signal when GPU memory is low."
    ),
    click.option("--no-probe", is_flag=True, help="Do not load gpuroom's probe into the job's Python processes."),
    click.option(
        "--snapshot", is_flag=True, help="At an OOM, write a file for PyTorch's memory viewer. Slows the job."
    ),
    notify_options,
)
