"""Points in time, as people type them."""

from datetime import UTC, date, datetime, timedelta

from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable
from gpuroom_core.units import parse_duration_s

_YEARS = range(1971, 2201)


def parse_time(text: str, now: float) -> float:
    """How long ago, or a date or time. Without an offset it is in UTC."""
    if "-" not in text:
        return now - parse_duration_s(text)
    try:
        # In a URL, an unescaped + in the time zone offset arrives as a space.
        moment = datetime.fromisoformat(text.upper().replace(" ", "+") if "T" in text.upper() else text)
    except ValueError:
        moment = None
    if moment is None or moment.year not in _YEARS:
        raise GpuroomError(f"'{printable(text)}' is not a time. Write 15m, 7d, 2026-01-31 or 2026-01-31T08:00:00Z.")
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def including_the_day(until: str) -> str:
    """A person who ends a period with a date means the end of that day. Any other text is returned as it is."""
    try:
        day = date.fromisoformat(until)
    except ValueError:
        return until
    return (day + timedelta(days=1)).isoformat() if "-" in until and day.year in _YEARS else until
