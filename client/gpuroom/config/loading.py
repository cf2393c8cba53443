"""Find and validate the config files, then override them with environment variables and flags."""

import os
from functools import cache
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import click
import msgspec

from gpuroom.config.schema import ConfigFile
from gpuroom.config.unknown_keys import describe_unknown
from gpuroom.terminal.messages import print_stderr
from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable
from gpuroom_core.units import MIB
from gpuroom_core.wire.api import DEFAULT_PORT
from gpuroom_core.wire.report import MAX_NAME_CHARS

DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"
SYSTEM_CONFIG = Path("/etc/gpuroom/config.toml")
_VARIABLES = {"url": "GPUROOM_URL", "ca_file": "GPUROOM_CA_FILE", "data": "GPUROOM_DATA", "node": "GPUROOM_NODE"}
_MAX_FILE_BYTES = MIB
_MAX_WARNINGS = 20


def load_config(config_file: str | None = None, **flags: str | None) -> ConfigFile:
    """`flags` are top-level keys: `url`, `data` or `node`."""
    default_paths = (SYSTEM_CONFIG, _user_config_folder() / "config.toml")
    named = config_file or os.environ.get("GPUROOM_CONFIG")
    paths = [path for path in default_paths if _is_readable(path)] + ([Path(named)] if named else [])
    layers = [_read(path) for path in paths]
    layers.append({key: os.environ.get(name) for key, name in _VARIABLES.items()})
    layers += [{"token": secret_from_environment("GPUROOM_TOKEN")}, flags]
    for path, layer in zip_longest(paths, layers):
        # In the system file, `data` is the folder of a server or an agent, which other users cannot access.
        if path != SYSTEM_CONFIG:
            layer.setdefault("user_data", layer.get("data"))
    url = next((layer["url"] for layer in reversed(layers) if layer.get("url")), None)
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            # A token that a file gives along with a URL is for that server only.
            if value in (None, "") or (key == "token" and (layer.get("url") or url) != url):
                continue
            merged[key] = merged.get(key, {}) | value if isinstance(value, dict) else value
    return msgspec.convert(merged, ConfigFile)


def _user_config_folder() -> Path:
    # platformdirs is slow to import. Unlike click, the XDG rules ignore a value that is empty or relative.
    is_valid = os.path.isabs(os.environ.get("XDG_CONFIG_HOME", "/"))
    return Path(click.get_app_dir("gpuroom") if is_valid else os.path.expanduser("~/.config/gpuroom"))


def secret_from_environment(name: str) -> str | None:
    """The variable, or the content of the file that NAME_FILE names."""
    if os.environ.get(name) or not (path := os.environ.get(f"{name}_FILE")):
        return os.environ.get(name, "").strip() or None
    return _read_text(Path(path), f"the file in {name}_FILE").strip() or None


def data_folder(config: ConfigFile) -> Path:
    """The data folder of a server or an agent."""
    return _folder(config.data)


def user_data_folder(config: ConfigFile) -> Path:
    return _folder(config.user_data)


def _folder(given: str | None) -> Path:
    """The default folder includes the host name, because home folders are often shared between hosts."""
    import platformdirs

    if given:
        return Path(os.path.expanduser(given))
    return platformdirs.user_data_path("gpuroom") / os.uname().nodename


def node_name(config: ConfigFile) -> str:
    return checked_name(config.node or os.uname().nodename, "node")


def checked_name(name: str, of: str) -> str:
    if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_CHARS):
        raise GpuroomError(f"A {of}'s name must be printable text of 1 to {MAX_NAME_CHARS} characters.")
    return name


def _is_readable(path: Path) -> bool:
    """An unreadable system file gives only a warning, because an error would stop every user's jobs."""
    if os.path.exists(path) and not os.access(path, os.R_OK):
        print_stderr(f"warning: you may not read {path}, so its settings are left out.")
    return os.access(path, os.R_OK)


def _read(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        content = tomllib.loads(_read_text(path, "the config file"))
        msgspec.convert(content, ConfigFile)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise GpuroomError(f"{path} is not valid TOML: {printable(str(error), 200)}. Retype that line.") from None
    except msgspec.ValidationError as error:
        fault = printable(str(error), 300).replace("`$.", "`")
        fault += ". Write [[routes]], with two brackets" if "`array`, got `object` - at `routes`" in fault else ""
        raise GpuroomError(f"{path}: {fault}. docs/configuration.md lists the keys and their values.") from None
    warn_about_unknown_keys(path, content)
    return content


def warn_about_unknown_keys(path: Path, content: dict[str, Any]) -> None:
    for sentence in islice(describe_unknown(content), _MAX_WARNINGS):
        _warn_once(f"warning: in {path}, {sentence}")


@cache  # The Python API reads the config at every call.
def _warn_once(message: str) -> None:
    print_stderr(message)


def _read_text(path: Path, described: str) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise GpuroomError(f"Cannot read {described}, {path}: {error.strerror}.") from None
    except UnicodeError:
        raise GpuroomError(f"Cannot read {described}, {path}: it is not UTF-8. Save it as that.") from None
    if len(text) > _MAX_FILE_BYTES:
        raise GpuroomError(f"Cannot read {described}, {path}: it is larger than the limit of 1 MiB.")
    return text
