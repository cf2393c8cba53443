"""Keep other people's text harmless: no control characters, no terminal escapes, bounded length."""


def printable(text: str, limit: int | None = None) -> str:
    """Spell out whatever a terminal, a log or a database would act on or choke on, as `\\n` or `\\x1b`."""
    if not text.isprintable():
        from unicodedata import category  # Most text needs no look at it, and `pick` must start quickly.

        # Other spaces are ordinary text, so they stay spaces: plain ones, since `isprintable` passes no other.
        text = "".join(
            char if char.isprintable() else " " if category(char) == "Zs" else ascii(char)[1:-1] for char in text
        )
    if limit is not None and len(text) > limit:
        return text[: limit - 1] + "…"
    return text


def counted(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count} {noun}{ending}"
