"""gpuroom top"""

import sys
import threading
from typing import get_args

import click
from rich.live import Live
from rich.text import Text

from gpuroom.commands.options import NAME, config_option, url_option
from gpuroom.config.loading import load_config
from gpuroom.terminal.console import console
from gpuroom.terminal.top.keyboard import keyboard
from gpuroom.terminal.top.poller import TopPoller
from gpuroom.terminal.top.screen import TopScreen, query_around
from gpuroom_agent.processes.accounts import my_name
from gpuroom_core.wire.top_api import TopQuery, TopSelection, TopSort

_PIPED_COLUMNS = 120
_REDRAW_S = 0.5
_REDRAW_WHILE_BEHIND_S = 0.03


@click.command("top")
@click.option("--node", metavar="NAME", help="Only this node.")
@click.option("--mine", is_flag=True, help="Only your own jobs and their GPUs.")
@click.option("--user", type=NAME, help="Only this user's jobs and their GPUs.")
@click.option(
    "--sort",
    type=click.Choice(get_args(TopSort), case_sensitive=False),
    default="node",
    help="The highest value is first. `time` and `growth` are those of a process. [default: node]",
)
@click.option("--reverse", is_flag=True, help="Reverse the order.")
@click.option("--no-processes", is_flag=True, help="Show only the GPUs.")
@url_option
@config_option
def command(
    node: str | None,
    mine: bool,
    user: str | None,
    sort: TopSort,
    reverse: bool,
    no_processes: bool,
    url: str | None,
    config_file: str | None,
) -> None:
    """Watch the GPUs and their processes live, with their recent history.

    The last line of the screen shows the keys, and ? explains them. If the output is a pipe or a file, it prints the
    screen once, with all rows.
    """
    if mine and user:
        raise click.UsageError("--mine and --user both choose a user. Leave out one of them.")
    selection = TopSelection(node or None, my_name() if mine else user, sort, reverse, not no_processes)
    is_live = sys.stdout.isatty() and not console().is_dumb_terminal
    query = query_around(selection, 0, console().height) if is_live else TopQuery(selection)
    poller = TopPoller(load_config(config_file, url=url), query)
    screen = TopScreen(poller, selection, my_name())
    try:
        poller.refresh()
        if is_live:
            _watch(poller, screen)
        else:
            lines = screen.all_lines(min(console().width, _PIPED_COLUMNS))
            click.echo("\n".join(line.plain.rstrip() for line in lines))
    except KeyboardInterrupt:
        pass
    finally:
        poller.close()


def _watch(poller: TopPoller, screen: TopScreen) -> None:
    terminal, drawn = console(), None
    with keyboard() as read_keys, Live(console=terminal, screen=True, auto_refresh=False) as live:
        # Poll in a separate thread, so that keys still work while the server hangs.
        threading.Thread(target=poller.run, name="top poller", daemon=True).start()
        while True:
            size, latest = terminal.size, poller.latest
            lines = screen.window(size.width, size.height)
            if (size, lines) != drawn:
                live.update(Text("\n", no_wrap=True, overflow="ellipsis").join(lines), refresh=True)
                drawn = size, lines
            is_behind = poller.is_behind() or poller.latest is not latest
            for key in read_keys(_REDRAW_WHILE_BEHIND_S if is_behind else _REDRAW_S):
                if key == "quit":
                    return
                screen.press(key)
