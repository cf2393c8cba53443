"""Set keys in a node's config file, keeping its comments and everything else in it."""

import json
import re
import stat
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from gpuroom.config.schema import ConfigFile
from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable


def read_for_sharing(path: Path) -> tuple[str, ConfigFile]:
    """The file's text and its meaning. Refuses a private file with secrets, since it is about to be opened to all."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        config = msgspec.convert(tomllib.loads(text), ConfigFile)
    except FileNotFoundError:
        return "", ConfigFile()
    except (ValueError, msgspec.ValidationError) as error:
        raise GpuroomError(f"{path} is no valid config: {printable(str(error), 200)}. Mend or move it first.") from None
    secrets = {"agent.token": config.agent.token, "server.db": config.server.db, "routes": config.routes}
    if not path.stat().st_mode & stat.S_IROTH and (held := [key for key, value in secrets.items() if value]):
        raise GpuroomError(
            f"{path} is private and holds `{held[0]}`, but the node's users must be able to read it. "
            "Move that to a file of its own, which --config can name, and run this again."
        )
    return text, config


def with_keys(text: str, keys: Mapping[str, str | bool], path: Path, table: str | None = None) -> str:
    """The result is parsed again, so a layout that fools the patterns is refused, not damaged."""
    wanted = tomllib.loads(text)
    values = wanted.setdefault(table, {}) if table else wanted
    if keys.items() <= values.items():
        return text
    values.update(keys)
    if table is None:
        result = _with_leading_keys(text, keys)
    elif header := re.search(rf"^[ \t]*\[[ \t]*{table}[ \t]*\].*\n", text, re.MULTILINE):
        result = text[: header.end()] + _with_leading_keys(text[header.end() :], keys)
    else:
        result = f"{text}\n[{table}]\n{_with_leading_keys('', keys)}"
    if _parsed(result) != wanted:
        named = f"[{table}] table" if table else f"keys {', '.join(keys)}"
        raise GpuroomError(f"Cannot edit {path} safely. Remove its {named}, and run this again.")
    return result


def _with_leading_keys(text: str, keys: Mapping[str, str | bool]) -> str:
    """Set keys in the part before the first table."""
    table = re.search(r"^[ \t]*\[", text, re.MULTILINE)
    head, tables = (text[: table.start()], text[table.start() :]) if table else (text, "")
    added = ""
    for key, value in keys.items():
        # JSON's escapes are TOML's too, except for surrogate pairs.
        line = f"{key} = {json.dumps(value, ensure_ascii=False)}"
        pattern = rf"""^[ \t]*(["']?){key}\1[ \t]*=[ \t]*("(?:[^"\\\n]|\\.)*"|'[^'\n]*'|true|false)"""
        if found := re.search(pattern, head, re.MULTILINE):
            head = head[: found.start()] + line + head[found.end() :]
        else:
            added += f"{line}\n"
    return added + head + tables


def _parsed(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return None
