"""gpuroom silence"""

import re
from typing import Any, get_args
from urllib.parse import quote

import click

from gpuroom.backends.api_client import ApiClient
from gpuroom.backends.firing_alerts import find_alert
from gpuroom.commands.options import DURATION, NAME, Parsed, config_option, inherited, url_option
from gpuroom.config.loading import load_config
from gpuroom.terminal.console import print_table
from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import counted, printable
from gpuroom_core.wire import alert_api
from gpuroom_core.wire.compatibility import ALERT_HISTORY
from gpuroom_core.wire.values import Kind


def _gpu_label(text: str) -> str:
    if not (found := re.fullmatch("([0-9]{1,3})(:[0-9]{1,3})?", text.strip())) or int(found[1]) > 255:
        raise GpuroomError(f"'{printable(text, 40)}' is not a GPU. Write it like 0, or 0:1 for a MIG instance.")
    return found[0]


@click.group("silence", invoke_without_command=True)
@click.option("--kind", type=click.Choice([kind for kind in get_args(Kind) if kind != "test"]))
@click.option("--node", type=NAME, help="May contain the wildcard *. To silence everything, give '*'.")
@click.option("--gpu", type=Parsed("gpu", _gpu_label), metavar="INDEX", help="A card, or a MIG instance such as 0:1.")
@click.option("--user", type=NAME, help="May contain the wildcard *.")
@click.option("--alert", metavar="ID", help="One alert, by the id that `gpuroom alerts` shows.")
@click.option("--for", "duration_s", type=DURATION, default="2h", show_default=True)
@click.option("--comment", default="", help="The reason for the silence, shown to other users.")
@click.option("--dry-run", is_flag=True, help="Show which firing alerts it matches, and add nothing.")
@url_option
@config_option
@click.pass_context
def command(
    context: click.Context,
    /,
    duration_s: float,
    comment: str,
    dry_run: bool,
    url: str | None,
    config_file: str | None,
    **match: Any,
) -> None:
    """Stop sending the matching alerts for a limited time."""
    matching = any(value is not None for value in match.values())
    if context.invoked_subcommand:
        if matching:
            raise click.UsageError(
                "--kind, --node, --gpu, --user and --alert make a new silence, "
                f"so `{context.invoked_subcommand}` takes none."
            )
        return
    if not matching:
        raise click.UsageError(
            "Say what to silence, with --kind, --node, --gpu, --user or --alert. "
            "`gpuroom silence list` shows the active silences."
        )
    client, gpu, alert = ApiClient(load_config(config_file, url=url)), match.pop("gpu"), match.pop("alert")
    request = alert_api.SilenceRequest(f"{duration_s:.3f}s", comment=printable(comment), **match)
    if gpu:
        request.gpu, request.gpu_label = int(gpu.partition(":")[0]), gpu if ":" in gpu else None
    if alert is not None:
        request.alert_id = find_alert(client, alert).id
    if ALERT_HISTORY in client.features():
        lines = _preview_lines(client.call("POST", "silences/preview", alert_api.SilencePreview, body=request))
        # Programs read the table of the new silence from stdout, so the preview is there only if it is the result.
        click.echo("\n".join(map(printable, lines)), err=not dry_run)
    elif dry_run:
        raise GpuroomError("The server is too old to show what a silence matches. Upgrade it.")
    if not dry_run:
        _print([client.call("POST", "silences", alert_api.Silence, body=request)])


def _preview_lines(preview: alert_api.SilencePreview) -> list[str]:
    matched = counted(preview.count, "firing alert") if preview.count else "no alert that is firing now"
    more = preview.count - len(preview.alerts)
    return [
        f"This silence matches {matched}{':' if preview.count else '.'}",
        *(f"  {alert.severity} {alert.kind}: {alert.summary}" for alert in preview.alerts),
        *([f"  and {more} more."] if more else []),
        *preview.remarks,
    ]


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
        (s.id, s.kind, s.node, s.gpu_label or s.gpu, s.user, f"{s.expires_at.astimezone():%Y-%m-%d %H:%M}", _comment(s))
        for s in silences
    )
    print_table(("Id", "Kind", "Node", "GPU", "User", "Until", "Comment"), rows)


def _comment(silence: alert_api.Silence) -> str:
    return f"{silence.comment} (only the alert {silence.alert_id:.8})".lstrip() if silence.alert_id else silence.comment
