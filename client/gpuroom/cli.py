"""The `gpuroom` command."""

import gc
import importlib
import io
import os
import sys

import click

from gpuroom.terminal.safe_stderr import make_stderr_safe
from gpuroom_core import __version__
from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable

_SECTIONS = {
    "Start jobs": ("run", "queue", "rerun", "pick"),
    "Your jobs": ("jobs", "job", "logs", "cancel"),
    "Look": ("status", "top", "alerts", "why", "analyze", "usage", "doctor"),
    "Serve": ("up", "serve", "agent", "demo", "simulate"),
    "Administer": ("token", "invite", "join", "silence", "drain", "forget", "db"),
}


class _Commands(click.Group):
    """Imports only the command that runs, since `pick` comes before every job and must start quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in _SECTIONS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"gpuroom.commands.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            with formatter.section(title):
                formatter.write_dl([(name, cmd.get_short_help_str(68)) for name, cmd in commands.items() if cmd])


@click.group("gpuroom", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="gpuroom %(version)s")
def cli() -> None:
    """Find a GPU with room, get OOM warnings, and see why a job died."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Some locales cannot encode the bar characters or user names.
    # Scripts go by the exit status of these commands.
    if sys.argv[1:] and sys.argv[1] in _SECTIONS["Start jobs"]:
        make_stderr_safe()
    try:
        cli(prog_name="gpuroom")
    except GpuroomError as error:
        click.echo(f"gpuroom: {printable(str(error))}", err=True)
        sys.exit(1)
    except SystemExit as end:
        if sys.argv[1:2] == ["pick"] and not end.code:
            # A job waits for this exit. Python's own shutdown takes milliseconds, and nothing here needs it.
            sys.stdout.flush()
            os._exit(0)
        raise
    finally:
        gc.freeze()  # Skip the garbage collection at exit.
