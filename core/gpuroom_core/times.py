"""Points in time, as people type them."""

from datetime import UTC, datetime

from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable
from gpuroom_core.units import parse_duration_s


def parse_time(text: str, now: float) -> float:
    """How long ago, or a date or time. Without an offset it is in UTC."""
    if "-" not in text:
        return now - parse_duration_s(text)
    try:
        # In a URL, an unescaped + in the time zone offset arrives as a space.
        moment = datetime.fromisoformat(text.upper().replace(" ", "+") if "T" in text.upper() else text)
    except ValueError:
        moment = None
    if moment is None or not 1971 <= moment.year <= 2200:
        raise GpuroomError(f"'{printable(text)}' is not a time. Write 15m, 7d, 2026-01-31 or 2026-01-31T08:00:00Z.")
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
