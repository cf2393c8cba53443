"""gpuroom db"""

from pathlib import Path
from typing import Any

import click

from gpuroom.admin.database import database_options, open_database
from gpuroom.terminal.messages import print_stderr


@click.group("db")
def command() -> None:
    """Back up the database, or copy it to PostgreSQL."""


@command.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@database_options
def backup(file: Path, **where: Any) -> None:
    """Write a consistent copy to a SQLite FILE, even while a server runs.

    To restore it, start the server with `--db FILE`, or put it in an empty data folder as gpuroom.db.
    """
    from gpuroom_service.store.transfer import back_up

    with open_database(**where) as source:
        print_stderr(f"Copied {back_up(source, file)} rows of {source.name} to {file}.")


@command.command("copy")
@click.argument("target", metavar="TARGET_URL")
@database_options
def copy(target: str, **where: Any) -> None:
    """Copy everything into an empty database, such as a PostgreSQL one.

    Stop the server first, because data that it stores later is not copied. The agents keep their reports until a server
    is running again.
    """
    from gpuroom_service.store.transfer import copy_database

    with open_database(**where) as source, open_database(None, target, None, create=True) as destination:
        rows = copy_database(source, destination)
        print_stderr(f"Copied {rows} rows of {source.name} to {destination.name}. Start the server with that --db.")
