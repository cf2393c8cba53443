"""Make untrusted text safe to show: no control characters, no terminal escapes, and a limited length."""

import re


def printable(text: str, limit: int | None = None) -> str:
    """Escape characters that are unsafe in a terminal, a log or a database, as in `\\n` or `\\x1b`."""
    if not text.isprintable():
        from unicodedata import category  # Imported late: it is rarely needed, and `pick` must start fast.

        # Unicode spaces are ordinary text. They become ASCII spaces, because `isprintable` rejects all others.
        text = "".join(
            char if char.isprintable() else " " if category(char) == "Zs" else ascii(char)[1:-1] for char in text
        )
    if limit is not None and len(text) > limit:
        return text[: limit - 1] + "…"
    return text


def counted(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count} {noun}{ending}"


def some_of(names: list[str], limit: int) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def name_order(name: str) -> list[str | int]:
    """A key for sorting. Numbers count by their value, so that gpu2 comes before gpu10."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split("([0-9]+)", name))]
