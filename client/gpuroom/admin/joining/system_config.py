"""Set keys in a node's config file, keeping its comments and everything else in it."""

import stat
import tomllib
from collections.abc import Mapping
from pathlib import Path

import msgspec
import tomlkit

from gpuroom.config.loading import warn_about_unknown_keys
from gpuroom.config.schema import ConfigFile
from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable


def read_for_sharing(path: Path) -> tuple[str, ConfigFile]:
    """Returns the text and the parsed config.

    Refuses a private file that contains secrets, because `join` will make the file readable by all users.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
        content = tomllib.loads(text)
        config = msgspec.convert(content, ConfigFile)
    except FileNotFoundError:
        return "", ConfigFile()
    except (ValueError, msgspec.ValidationError) as error:
        raise GpuroomError(f"{path} is no valid config: {printable(str(error), 200)}. Fix or move it first.") from None
    warn_about_unknown_keys(path, content)
    secrets = {"agent.token": config.agent.token, "server.db": config.server.db, "routes": config.routes}
    if not path.stat().st_mode & stat.S_IROTH and (held := [key for key, value in secrets.items() if value]):
        raise GpuroomError(
            f"{path} is private and holds `{held[0]}`, but the node's users must be able to read it. "
            "Move that to a file of its own, which --config can name, and run this again."
        )
    return text, config


def with_keys(text: str, keys: Mapping[str, str | bool], table: str | None = None) -> str:
    """`text` must be a valid config."""
    document = tomlkit.parse(text)
    values = document.setdefault(table, tomlkit.table()) if table else document
    for key, value in keys.items():
        if values.get(key) != value:
            values[key] = value
    return tomlkit.dumps(document)
