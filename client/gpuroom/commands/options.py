"""Flags and value types that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable
from gpuroom_core.units import parse_bytes, parse_duration_s

F = TypeVar("F", bound=Callable[..., Any])


class Parsed(click.ParamType):  # type: ignore[type-arg]  # Generic only in recent versions of click.
    """A value that one of our parsers reads. A parse error becomes a usage error."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except GpuroomError as error:
            self.fail(str(error), param, ctx)


BYTES = Parsed("size", parse_bytes)
NAME = Parsed("name", lambda text: printable(text, 253) or None)
DURATION = Parsed("duration", parse_duration_s)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
config_option = click.option("--config", "config_file", metavar="FILE", help="A TOML config file.")
url_option = click.option("--url", metavar="URL", help="The server. [default: http://127.0.0.1:9478]")
data_option = click.option("--data", metavar="FOLDER", help="The data folder.")
db_option = click.option("--db", metavar="URL", help="A PostgreSQL URL, to use instead of SQLite in the data folder.")
port_option = click.option("--port", type=click.IntRange(0, 65535), metavar="PORT", help="[default: 9478]")
host_option = click.option("--host", metavar="ADDRESS", help="The address to listen on. [default: 127.0.0.1]")
access_option = click.option(
    "--access",
    type=click.Choice(["auto", "open", "token"]),
    help="Whether reads and claims need a token. [default: auto, which is open only on loopback]",
)
node_option = click.option("--node", metavar="NAME", help="This node's name. [default: its host name]")
managed_option = click.option("--managed", is_flag=True, help="Slurm or Kubernetes assigns this node's GPUs to jobs.")


def inherited(name: str, own: str | None) -> str | None:
    """A subcommand's option, which may also have been typed before the subcommand's name."""
    group = click.get_current_context().parent
    return own or (group.params.get(name) if group else None)


def stacked(*options: Callable[[F], F]) -> Callable[[F], F]:
    """Several options as one decorator."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


notify_options = stacked(
    click.option("--notify", multiple=True, metavar="URL", help="If the job dies, send a message to this Apprise URL."),
    click.option("--no-notify", is_flag=True, help="Send no message, even if your config has a URL."),
)
server_options = stacked(
    host_option,
    port_option,
    data_option,
    db_option,
    click.option("--webhook", "webhooks", multiple=True, metavar="URL", help="Send alerts here. May be repeated."),
    access_option,
    click.option("--public-url", metavar="URL", help="How users reach the server, for links and behind a proxy."),
    click.option("--tls-cert", metavar="FILE", help="Serve HTTPS with this PEM certificate."),
    click.option("--tls-key", metavar="FILE", help="The certificate's key."),
    config_option,
)
