"""gpuroom token"""

import time
from datetime import datetime
from typing import Any

import click

from gpuroom.admin.database import database_options, issue_token, open_database
from gpuroom.terminal.console import print_table
from gpuroom.terminal.messages import print_stderr
from gpuroom_core.errors import GpuroomError
from gpuroom_core.wire.values import Role


@click.group("token")
def command() -> None:
    """Create, list and revoke access tokens.

    These work on the server's database, so run them where the server runs, with its --data or --db.
    """


@command.command("create")
@click.argument("name")
@click.option("--role", type=click.Choice(["agent", "user", "admin"]), required=True)
@click.option("--node", metavar="NAME", help="Let an agent token report for this node only.")
@database_options
def create(name: str, role: Role, node: str | None, **where: Any) -> None:
    """Create and print a token. It is shown only once."""
    if node is not None and role != "agent":
        raise GpuroomError("--node ties a token to one node's reports, so it needs --role agent.")
    with open_database(**where, create=True) as database:
        click.echo(issue_token(database, name, role, node))
        print_stderr(f"Added the {role} token '{name}' to {database.name}.")


@command.command("list")
@database_options
def list_all(**where: Any) -> None:
    """List the tokens, without their secrets."""
    from gpuroom_service.store.tokens import list_tokens

    with open_database(**where) as database, database.read() as connection:
        tokens = list_tokens(connection).values()
    rows = ((t.name, t.role, t.node, f"{datetime.fromtimestamp(t.created_at):%Y-%m-%d %H:%M}") for t in tokens)
    print_table(("Name", "Role", "Node", "Created"), rows)


@command.command("revoke")
@click.argument("name")
@database_options
def revoke(name: str, **where: Any) -> None:
    """Revoke a token."""
    from gpuroom_service.store.tokens import CACHE_S, revoke_token

    with open_database(**where) as database, database.write() as connection:
        if not name.isprintable() or not revoke_token(connection, name):
            raise GpuroomError(f"No token is named '{name}'. `gpuroom token list` shows them.")
    time.sleep(CACHE_S)  # Wait until every replica's token cache has expired.
    print_stderr(f"Revoked '{name}'.")
