"""Sizes and durations, as people type and read them."""

import re
from typing import NamedTuple

from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40
MINUTE_S, HOUR_S, DAY_S = 60, 3600, 86400
MAX_BYTES = 64 * TIB
MAX_DURATION_S = 3660 * DAY_S

_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]{0,15})?|\.[0-9]{1,15})"
_SIZE_UNITS = {"b": 1} | {
    letter + suffix: size
    for letter, size in (("k", KIB), ("m", MIB), ("g", GIB), ("t", TIB))
    for suffix in ("", "b", "i", "ib")
}
_DURATION_UNITS = {
    name: seconds
    for names, seconds in (
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", MINUTE_S),
        ("h hr hrs hour hours", HOUR_S),
        ("d day days", DAY_S),
        ("w week weeks", 7 * DAY_S),
        ("y year years", 365 * DAY_S),
    )
    for name in names.split()
}


class Size(NamedTuple):
    """An amount of memory: either a number of bytes, or a share of the GPU that is chosen."""

    fixed_bytes: int = 0
    card_ratio: float = 0.0

    def bytes_on(self, total_bytes: int) -> int:
        return self.fixed_bytes or max(1, int(total_bytes * self.card_ratio))

    def __str__(self) -> str:
        return format_bytes(self.fixed_bytes) if self.fixed_bytes else f"{self.card_ratio * 100:g}% of a card"


def parse_size(text: str) -> Size:
    """`20G`, `20GB`, `20 GiB`, `512m` or `50%`. All units are binary, as GPU vendors count."""
    shown = printable(text, 40)
    found = re.fullmatch(rf"({_NUMBER})\s*([a-z]*|%)", text.strip().lower()) if len(text) <= 64 else None
    if found and not found[2]:
        raise GpuroomError(f"The size '{shown}' needs a unit: write {found[1]}G for GiB or {found[1]}M for MiB.")
    if not found or (found[2] != "%" and found[2] not in _SIZE_UNITS):
        raise GpuroomError(f"'{shown}' is not a size. Write it like 20G, 1.5GiB, 512M or 50%.")
    number = float(found[1])
    if found[2] == "%":
        if not 0 < number <= 100:
            raise GpuroomError(f"The share '{shown}' must be above 0% and at most 100%.")
        return Size(card_ratio=number / 100)
    size_bytes = round(number * _SIZE_UNITS[found[2]])
    if not 0 < size_bytes <= MAX_BYTES:
        raise GpuroomError(f"The size '{shown}' must be above zero and at most {format_bytes(MAX_BYTES)}.")
    return Size(size_bytes)


def parse_bytes(text: str) -> int:
    """A size where a percentage has no meaning."""
    size = parse_size(text)
    if not size.fixed_bytes:
        raise GpuroomError(f"'{printable(text, 40)}' is a share, but an amount is needed here, such as 24G.")
    return size.fixed_bytes


def parse_duration_s(text: str) -> float:
    """`90s`, `15m`, `1h30m`, `7 days`."""
    shown, clean = printable(text, 40), text.strip().lower()
    if re.fullmatch(_NUMBER, clean):
        raise GpuroomError(f"The duration '{shown}' needs a unit: write {clean}s, {clean}m or {clean}h.")
    part = rf"({_NUMBER})\s*([a-z]+)\s*"
    parts = re.findall(part, clean) if len(clean) <= 64 and re.fullmatch(f"(?:{part})+", clean) else []
    if not parts or any(unit not in _DURATION_UNITS for _, unit in parts):
        raise GpuroomError(f"'{shown}' is not a duration. Write it like 90s, 15m, 1h30m or 7d.")
    seconds: float = sum(float(number) * _DURATION_UNITS[unit] for number, unit in parts)
    if seconds > MAX_DURATION_S:
        raise GpuroomError(f"The duration '{shown}' is too long: the limit is 10 years.")
    return seconds


def format_bytes(size_bytes: float | None) -> str:
    if size_bytes is None:
        return "unknown"
    if abs(size_bytes) >= TIB:
        return f"{size_bytes / TIB:.1f} TiB"
    if abs(size_bytes) >= GIB:
        return f"{size_bytes / GIB:.1f} GiB"
    return f"{size_bytes / MIB:.0f} MiB"


def rounded_down(size_bytes: int) -> int:
    """To the last digit that `format_bytes` shows. Room is shown like this, so that a request for it fits."""
    unit_bytes, steps = (TIB, 10) if size_bytes >= TIB else (GIB, 10) if size_bytes >= GIB else (MIB, 1)
    return round(size_bytes * steps // unit_bytes * unit_bytes / steps)


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * MINUTE_S:
        return f"{seconds / MINUTE_S:.0f} min"
    if seconds < 2 * DAY_S:
        return f"{seconds / HOUR_S:.1f} h"
    return f"{seconds / DAY_S:.1f} days"


def format_growth(bytes_per_s: float) -> str:
    per_minute = bytes_per_s * MINUTE_S
    return f"{format_bytes(per_minute)}/min" if per_minute >= 10 * MIB else f"{format_bytes(per_minute * 60)}/h"
