"""Access tokens. Only their hashes are stored; they are long and random, so a fast hash is enough."""

import hashlib
import secrets
import time
from collections.abc import Mapping

import sqlalchemy as sa
from msgspec import Struct

from gpuroom_core.errors import GpuroomError
from gpuroom_core.wire.values import Role
from gpuroom_service.store.database import Database
from gpuroom_service.store.schema import tokens

# A revoked token stops working on every replica within this time.
CACHE_S = 1.0


class TokenInfo(Struct, frozen=True):
    name: str
    role: Role
    node: str | None = None
    created_at: float = 0.0
    is_stored: bool = True  # if not, its name is only that of its role


def new_secret(kind: str) -> str:
    return f"gpr_{kind}_{secrets.token_hex(20)}"


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def create_token(connection: sa.Connection, token_info: TokenInfo) -> str:
    if connection.scalar(sa.select(tokens.c.name).where(tokens.c.name == token_info.name)):
        raise GpuroomError(f"A token named '{token_info.name}' exists. Choose another name, or revoke that one first.")
    secret = new_secret(token_info.role)
    values = {
        "name": token_info.name,
        "role": token_info.role,
        "node": token_info.node,
        "created_at": token_info.created_at,
    }
    connection.execute(sa.insert(tokens).values(hash=digest(secret), **values))
    return secret


def revoke_token(connection: sa.Connection, name: str) -> bool:
    return bool(connection.execute(sa.delete(tokens).where(tokens.c.name == name)).rowcount)


def list_tokens(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> dict[str, TokenInfo]:
    """Keyed by hash."""
    rows = connection.execute(sa.select(tokens).where(*conditions).order_by(tokens.c.name))
    return {hashed: TokenInfo(name, role, node, created_at) for name, hashed, role, node, created_at in rows}


class TokenCache:
    """Caches the tokens in memory, because every report needs a token check."""

    def __init__(self, database: Database, fixed: Mapping[str, TokenInfo]) -> None:
        self._database = database
        self._fixed = {digest(secret): token_info for secret, token_info in fixed.items()}
        self._stored: dict[str, TokenInfo] = {}
        self._loaded_at = -CACHE_S

    def get_cached(self, secret: str) -> TokenInfo | None:
        """Never blocks. If this returns None, call `look_up`."""
        hashed = digest(secret)
        fresh = time.monotonic() - self._loaded_at < CACHE_S
        return self._fixed.get(hashed) or (self._stored.get(hashed) if fresh else None)

    def look_up(self, secret: str) -> TokenInfo | None:
        hashed, now = digest(secret), time.monotonic()
        with self._database.read() as connection:
            if now - self._loaded_at < CACHE_S:
                return list_tokens(connection, tokens.c.hash == hashed).get(hashed)
            self._stored, self._loaded_at = list_tokens(connection), now
        return self._stored.get(hashed)
