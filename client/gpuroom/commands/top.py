"""gpuroom top"""

import sys
import threading
import time

import click
from rich.live import Live
from rich.text import Text

from gpuroom.config.loading import load_config
from gpuroom.options import config_option, url_option
from gpuroom.terminal import console
from gpuroom.top.feed import Feed
from gpuroom.top.frame import Frame
from gpuroom.top.keyboard import keyboard

_PIPED_COLUMNS = 120


@click.command("top")
@click.option("--node", metavar="NAME", help="Only this node.")
@url_option
@config_option
def command(node: str | None, url: str | None, config_file: str | None) -> None:
    """Watch the GPUs live, with their last minutes.

    The arrow keys, PgUp, PgDn, Home and End scroll, p shows the processes, and q quits. Into a pipe or a file it
    prints one frame.
    """
    feed = Feed(load_config(config_file, url=url), node)
    try:
        feed.take()
        if sys.stdout.isatty() and not console().is_dumb_terminal:
            _watch(feed)
        else:
            feed.fill_trails(feed.snapshot.gpus)
            lines = Frame(feed).whole(min(console().width, _PIPED_COLUMNS), time.time())
            click.echo("\n".join(line.plain.rstrip() for line in lines))
    except KeyboardInterrupt:
        pass
    finally:
        feed.close()


def _watch(feed: Feed) -> None:
    screen, frame = console(), Frame(feed)
    with keyboard() as read_keys, Live(console=screen, screen=True, auto_refresh=False) as live:
        # On a thread of its own, so that keys still work while a server hangs.
        threading.Thread(target=feed.follow, name="feed", daemon=True).start()
        while True:
            lines = frame.window(screen.width, screen.height, time.time())
            live.update(Text("\n", no_wrap=True, overflow="ellipsis").join(lines), refresh=True)
            for key in read_keys(0.5):
                if key == "quit":
                    return
                frame.press(key)
