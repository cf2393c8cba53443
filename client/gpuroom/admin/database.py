"""Helpers for the commands that open the server's database directly."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gpuroom.commands.options import config_option, data_option, db_option, stacked
from gpuroom.config.loading import checked_name, data_folder, load_config
from gpuroom_core.errors import GpuroomError
from gpuroom_core.wire.values import Role

# The service is imported inside the functions, so that `gpuroom --help` does not wait for SQLAlchemy.
if TYPE_CHECKING:
    from gpuroom_service.store.database import Database

database_options = stacked(data_option, db_option, config_option)


@contextmanager
def open_database(
    data: str | None, db: str | None, config_file: str | None, *, create: bool = False
) -> Iterator["Database"]:
    from gpuroom.config.server import database_url
    from gpuroom_service.store.database import UNAVAILABLE, Database, cause_of

    config = load_config(config_file, data=data)
    database = Database.open(database_url(config, db), data_folder(config), create=create)
    try:
        yield database
    except UNAVAILABLE as error:
        raise GpuroomError(f"The database {database.name} is unavailable: {cause_of(error)}.") from None
    finally:
        database.close()


def issue_token(database: "Database", name: str, role: Role, node: str | None = None) -> str:
    from gpuroom_service.store.tokens import TokenInfo, create_token

    token_info = TokenInfo(
        checked_name(name, "token"), role, None if node is None else checked_name(node, "node"), time.time()
    )
    with database.write() as connection:
        return create_token(connection, token_info)
