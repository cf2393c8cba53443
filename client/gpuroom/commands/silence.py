"""gpuroom silence"""

from typing import Any, get_args
from urllib.parse import quote

import click

from gpuroom.config.loading import load_config
from gpuroom.connection import Connection
from gpuroom.options import DURATION, NAME, config_option, url_option
from gpuroom.terminal import print_table
from gpuroom_core import api
from gpuroom_core.rules.finding import Kind
from gpuroom_core.text import printable


@click.command("silence")
@click.option("--kind", type=click.Choice([kind for kind in get_args(Kind) if kind != "test"]))
@click.option("--node", type=NAME, help="May hold *. To silence everything, give '*'.")
@click.option("--gpu", type=click.IntRange(0, 255), metavar="INDEX")
@click.option("--user", type=NAME, help="May hold *.")
@click.option("--for", "duration_s", type=DURATION, default="2h", show_default=True)
@click.option("--comment", default="", help="Why, for others to read.")
@click.option("--list", "list_all", is_flag=True, help="List the silences.")
@click.option("--remove", metavar="ID", help="End this silence now.")
@url_option
@config_option
def command(
    duration_s: float,
    comment: str,
    list_all: bool,
    remove: str | None,
    url: str | None,
    config_file: str | None,
    **match: Any,
) -> None:
    """Stop sending the alerts that match, for a while."""
    connection = Connection(load_config(config_file, url=url))
    if remove:
        connection.call("DELETE", f"silences/{quote(remove, safe='', errors='replace')}", type(None))
        click.echo("Removed.")
    elif list_all:
        _print(list(connection.pages("silences", api.Silences)))
    elif all(value is None for value in match.values()):
        raise click.UsageError("Say what to silence, with --kind, --node, --gpu or --user; or give --list.")
    else:
        request = api.SilenceRequest(f"{duration_s:.3f}s", comment=printable(comment), **match)
        _print([connection.call("POST", "silences", api.Silence, body=request)])


def _print(silences: list[api.Silence]) -> None:
    rows = (
        (s.id, s.kind, s.node, s.gpu, s.user, f"{s.expires_at.astimezone():%Y-%m-%d %H:%M}", s.comment)
        for s in silences
    )
    print_table(("Id", "Kind", "Node", "GPU", "User", "Until", "Comment"), rows)
