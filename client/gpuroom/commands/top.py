"""gpuroom top"""

import sys
import threading
import time

import click
from rich.live import Live
from rich.text import Text

from gpuroom.commands.options import config_option, url_option
from gpuroom.config.loading import load_config
from gpuroom.terminal.console import console
from gpuroom.terminal.top.keyboard import keyboard
from gpuroom.terminal.top.poller import TopPoller
from gpuroom.terminal.top.screen import TopScreen

_PIPED_COLUMNS = 120


@click.command("top")
@click.option("--node", metavar="NAME", help="Only this node.")
@url_option
@config_option
def command(node: str | None, url: str | None, config_file: str | None) -> None:
    """Watch the GPUs live, with their recent history.

    The arrow keys, PgUp, PgDn, Home and End scroll, p shows the processes, and q quits. If the output is a pipe or a
    file, it prints the screen once.
    """
    poller = TopPoller(load_config(config_file, url=url), node)
    try:
        poller.refresh()
        if sys.stdout.isatty() and not console().is_dumb_terminal:
            _watch(poller)
        else:
            poller.load_history(poller.snapshot.gpus)
            lines = TopScreen(poller).all_lines(min(console().width, _PIPED_COLUMNS), time.time())
            click.echo("\n".join(line.plain.rstrip() for line in lines))
    except KeyboardInterrupt:
        pass
    finally:
        poller.close()


def _watch(poller: TopPoller) -> None:
    terminal, screen = console(), TopScreen(poller)
    with keyboard() as read_keys, Live(console=terminal, screen=True, auto_refresh=False) as live:
        # Poll in a separate thread, so that keys still work while the server hangs.
        threading.Thread(target=poller.run, name="top poller", daemon=True).start()
        while True:
            lines = screen.window(terminal.width, terminal.height, time.time())
            live.update(Text("\n", no_wrap=True, overflow="ellipsis").join(lines), refresh=True)
            for key in read_keys(0.5):
                if key == "quit":
                    return
                screen.press(key)
