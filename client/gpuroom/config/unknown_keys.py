"""Find the keys and alert kinds in a config file that this version does not know.

They are not errors, because users with different versions share one file. They may be typos, so each gets a warning.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args

from msgspec import Struct

from gpuroom.config import schema
from gpuroom_core.text import printable
from gpuroom_core.wire.values import Kind

_SECTIONS: dict[str, type[Struct]] = {
    "run": schema.RunSection,
    "agent": schema.AgentSection,
    "server": schema.ServerSection,
    "retention": schema.RetentionSection,
    "alerts": schema.AlertsSection,
    "overrides": schema.OverrideSection,
    "routes": schema.RouteSection,
}
_KIND_LISTS = ("disabled", "kinds")


def describe_unknown(
    table: Mapping[str, Any], section: type[Struct] = schema.ConfigFile, prefix: str = ""
) -> Iterator[str]:
    """Yield a sentence for each unknown key or kind. The table must already have passed the schema's type check."""
    for key, value in table.items():
        if key not in section.__struct_fields__:
            yield f"the unknown key `{prefix}{printable(key, 60)}` is ignored. {_hint(key, section.__struct_fields__)}"
        elif key in _SECTIONS:
            for entry in value if isinstance(value, list) else [value]:
                yield from describe_unknown(entry, _SECTIONS[key], f"{prefix}{key}.")
        elif key in _KIND_LISTS:
            for kind in [kind for kind in value if kind not in get_args(Kind)]:
                hint = _hint(kind, get_args(Kind))
                yield f"`{prefix}{key}` has the unknown alert kind '{printable(kind, 60)}'. {hint}"


def _hint(name: str, known: Iterable[str]) -> str:
    import difflib  # `pick` must start quickly, and most files have no unknown key.

    similar = difflib.get_close_matches(name[:60].lower(), list(known), 1)
    return f"Did you mean `{similar[0]}`?" if similar else "It may be for a newer gpuroom; see docs/configuration.md."
