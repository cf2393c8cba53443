"""gpuroom silence"""

from typing import Any, get_args
from urllib.parse import quote

import click

from gpuroom.backends.api_client import ApiClient
from gpuroom.commands.options import DURATION, NAME, config_option, inherited, url_option
from gpuroom.config.loading import load_config
from gpuroom.terminal.console import print_table
from gpuroom_core.text import printable
from gpuroom_core.wire import alert_api
from gpuroom_core.wire.values import Kind


@click.group("silence", invoke_without_command=True)
@click.option("--kind", type=click.Choice([kind for kind in get_args(Kind) if kind != "test"]))
@click.option("--node", type=NAME, help="May contain the wildcard *. To silence everything, give '*'.")
@click.option("--gpu", type=click.IntRange(0, 255), metavar="INDEX")
@click.option("--user", type=NAME, help="May contain the wildcard *.")
@click.option("--for", "duration_s", type=DURATION, default="2h", show_default=True)
@click.option("--comment", default="", help="The reason for the silence, shown to other users.")
@url_option
@config_option
@click.pass_context
def command(
    context: click.Context, /, duration_s: float, comment: str, url: str | None, config_file: str | None, **match: Any
) -> None:
    """Stop sending the matching alerts for a limited time."""
    matching = any(value is not None for value in match.values())
    if context.invoked_subcommand:
        if matching:
            raise click.UsageError(
                f"--kind, --node, --gpu and --user make a new silence, so `{context.invoked_subcommand}` takes none."
            )
        return
    if not matching:
        raise click.UsageError(
            "Say what to silence, with --kind, --node, --gpu or --user. `gpuroom silence list` shows those in force."
        )
    request = alert_api.SilenceRequest(f"{duration_s:.3f}s", comment=printable(comment), **match)
    _print([ApiClient(load_config(config_file, url=url)).call("POST", "silences", alert_api.Silence, body=request)])


@command.command("list")
@url_option
@config_option
def list_all(url: str | None, config_file: str | None) -> None:
    """List the active silences."""
    _print(list(_connect(url, config_file).pages("silences", alert_api.Silences)))


@command.command("remove")
@click.argument("silence_id", metavar="ID")
@url_option
@config_option
def remove(silence_id: str, url: str | None, config_file: str | None) -> None:
    """End a silence now."""
    if not silence_id:
        raise click.UsageError("The id is empty. `gpuroom silence list` shows them.")
    _connect(url, config_file).call("DELETE", f"silences/{quote(silence_id, safe='', errors='replace')}", type(None))
    click.echo("Removed.")


def _connect(url: str | None, config_file: str | None) -> ApiClient:
    return ApiClient(load_config(inherited("config_file", config_file), url=inherited("url", url)))


def _print(silences: list[alert_api.Silence]) -> None:
    rows = (
        (s.id, s.kind, s.node, s.gpu, s.user, f"{s.expires_at.astimezone():%Y-%m-%d %H:%M}", s.comment)
        for s in silences
    )
    print_table(("Id", "Kind", "Node", "GPU", "User", "Until", "Comment"), rows)
