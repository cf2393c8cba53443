"""gpuroom invite"""

import itertools
import os
import re
import time
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import click

from gpuroom.admin.database import database_options, open_database
from gpuroom.admin.joining.invitation import Invitation, read_ca
from gpuroom.backends.http_client import HttpClient
from gpuroom.commands.options import managed_option
from gpuroom.config.loading import checked_name, load_config, node_name
from gpuroom.config.schema import ConfigFile
from gpuroom.terminal.messages import print_stderr
from gpuroom_core.addresses import is_loopback
from gpuroom_core.errors import GpuroomError
from gpuroom_core.wire.api import DEFAULT_PORT
from gpuroom_core.wire.report import MAX_NAME_CHARS

if TYPE_CHECKING:
    from gpuroom_service.store.database import Database

_TOKEN_NAME = re.compile(r"(agent|user)-\d+@")
_WILDCARD_ADDRESSES = ("0.0.0.0", "::")


@click.command("invite")
@click.argument("node")
@click.option("--url", metavar="URL", help="How the node reaches the server. [default: the public URL]")
@click.option(
    "--ca-file", metavar="FILE", help="The certificate of the private CA that signed the server's certificate."
)
@click.option("--revoke-earlier", is_flag=True, help="Revoke the tokens of the node's earlier invitations.")
@managed_option
@database_options
def command(
    node: str,
    url: str | None,
    ca_file: str | None,
    revoke_earlier: bool,
    managed: bool,
    data: str | None,
    db: str | None,
    config_file: str | None,
) -> None:
    """Print the command that adds a node.

    Run this on the server's machine, with the server's --data or --db. Paste the printed command on the node, where
    gpuroom must be installed. It contains an agent token for that node only, and a token for the node's users.
    """
    checked_name(node, "node")
    config = load_config(config_file)
    url = _server_url(config, url)
    if ca_file and not url.startswith("https://"):
        raise GpuroomError(f"--ca-file is for HTTPS, but the address is {url}. Give one with https:// in --url.")
    ca_file = ca_file or (config.ca_file if url.startswith("https://") else None)
    ca_pem = read_ca(ca_file) if ca_file else None
    with open_database(data, db, config_file) as database:
        agent_token, user_token, earlier = _create_tokens(database, node, revoke_earlier)
    if earlier and revoke_earlier:
        print_stderr(f"Revoked {', '.join(earlier)}. The node cannot report until it has joined again.")
    elif earlier:
        print_stderr(f"The earlier tokens still work: {', '.join(earlier)}. `gpuroom token revoke NAME` ends one.")
    print_stderr(f"Paste this on '{node}'. It holds two tokens, which are shown only this once.")
    click.echo(Invitation(agent_token, user_token, ca_pem).shell_command(url, node, managed=managed))


def _server_url(config: ConfigFile, flag: str | None) -> str:
    if flag:
        url = HttpClient(flag, None).url
        if _host(url) in _WILDCARD_ADDRESSES:
            raise GpuroomError(f"{url} is where a server listens, not where to find it. Give its name in --url.")
        if is_loopback(_host(url)):
            print_stderr(
                f"warning: {url} is loopback, so this works only on the server's own machine or through a tunnel."
            )
        return url
    for known in filter(None, (os.environ.get("GPUROOM_PUBLIC_URL"), config.server.public_url, config.url)):
        url = HttpClient(known, None).url
        if not is_loopback(_host(url)) and _host(url) not in _WILDCARD_ADDRESSES:
            return url
    scheme = "https" if config.server.tls_cert else "http"
    raise GpuroomError(
        "No address of this server is known that another machine could reach. Give it, as in "
        f"--url {scheme}://{node_name(ConfigFile())}:{config.server.port or DEFAULT_PORT}, "
        "and see that the server runs with --host 0.0.0.0."
    )


def _host(url: str) -> str:
    return urlsplit(url).hostname or ""


def _create_tokens(database: "Database", node: str, revoke_earlier: bool) -> tuple[str, str, list[str]]:
    """Returns the agent token, the user token, and the token names of earlier invitations."""
    from gpuroom_service.store.tokens import TokenInfo, create_token, list_tokens, revoke_token

    with database.write() as connection:
        known = {token_info.name: token_info for token_info in list_tokens(connection).values()}
        earlier = [name for name, token_info in known.items() if token_info.node == node and _TOKEN_NAME.match(name)]
        for name in earlier if revoke_earlier else ():
            revoke_token(connection, name)
        pairs = ([f"{role}-{n}@{node}"[:MAX_NAME_CHARS] for role in ("agent", "user")] for n in itertools.count(1))
        agent_name, user_name = next(pair for pair in pairs if known.keys().isdisjoint(pair))
        # The node does not restrict a user token. It only records which node received the token.
        agent_token = create_token(connection, TokenInfo(agent_name, "agent", node, time.time()))
        user_token = create_token(connection, TokenInfo(user_name, "user", node, time.time()))
    return agent_token, user_token, earlier
