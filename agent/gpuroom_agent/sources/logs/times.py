"""Parse a log's times in any common format. Only the differences between them matter."""

import re
import warnings
from collections.abc import Sequence
from datetime import UTC, datetime

from dateutil import parser

from gpuroom_agent.sources.logs.sample import DateOrder, cannot_read, quoted
from gpuroom_core.units import DAY_S, HOUR_S, MINUTE_S

_EPOCH = datetime(1970, 1, 1)
_CLOCK = re.compile(
    r"(?<![0-9:])([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}(?:[.,][0-9]{1,9})?))?(?:\s*([ap])\.?m\b\.?)?", re.I
)
_DAY_AND_MONTH = re.compile(r"([0-9]{1,2})[./-] ?([0-9]{1,2})[./-] ?([0-9]{4}|[0-9]{2})(?![0-9])")
_NUMBER = re.compile(r"[0-9]{5,13}(?:[.,][0-9]{1,15})?")
_CUT_BY_SPREADSHEET = re.compile(r"[0-9]{1,2}:[0-9]{2}[.,][0-9]+")
RESAVE_TIMES = "Save that column as yyyy-mm-dd hh:mm:ss, or pass the time between samples, such as --interval 1s."


class TimeReader:
    """Use one reader for each log, because earlier dates decide whether the day or the month comes first."""

    def __init__(self, order: DateOrder | None) -> None:
        self._orders: list[DateOrder] = [order] if order else ["dmy", "mdy"]
        self._origins: dict[DateOrder, float] = {}  # the first date, in each order that fits all dates so far
        self._anchor = 0.0
        self._ambiguous = False
        self._day: tuple[str, float] = ("", 0.0)
        self._last_clock_s = 0.0
        self._last_minute = ""
        self.repeats_minute = False
        self.has_dates = True

    def iso_seconds(self, cells: Sequence[str]) -> list[float] | None:
        """Many times at once, which is faster, if all are ISO dates or as `nvidia-smi` writes them. Otherwise None."""
        texts = ("Z\0".join(map(str.strip, cells)) + "Z").replace("/", "-").split("\0")
        if self._ambiguous or len(texts) != len(cells) or min(map(len, texts)) < 20:
            return None
        try:
            return list(map(datetime.timestamp, map(datetime.fromisoformat, texts)))
        except ValueError:  # also for a time that has a zone of its own
            return None

    def seconds(self, cell: str) -> float:
        """Raises ValueError if the cell is not a time."""
        text = cell.strip()
        if len(text) >= 19 and not self._ambiguous:
            try:
                parsed = datetime.fromisoformat(text.replace("/", "-"))
                return parsed.timestamp() if parsed.tzinfo else (parsed - _EPOCH).total_seconds()
            except ValueError:
                pass
        return self._parse_other_format(text)

    def _parse_other_format(self, text: str) -> float:
        if _NUMBER.fullmatch(text):
            return _numeric_time_s(float(text.replace(",", ".")))
        if _CUT_BY_SPREADSHEET.fullmatch(text):
            raise cannot_read(f"The time {quoted(text)} has lost its date and hour, as in a spreadsheet.", RESAVE_TIMES)
        clock = _CLOCK.search(text) if len(text) <= 80 else None
        if clock is None or int(clock[1]) > 23 or int(clock[2]) > 59:
            raise ValueError(f"{quoted(text)} is not a date with a time of day")
        hour = int(clock[1]) % 12 + 12 * (clock[4].lower() == "p") if clock[4] else int(clock[1])
        clock_s = hour * HOUR_S + int(clock[2]) * MINUTE_S + float((clock[3] or "0").replace(",", "."))
        self.repeats_minute, self._last_minute = clock[3] is None and text == self._last_minute, text
        if clock.span() == (0, len(text)):
            self.has_dates = False
            # There is no date, so assume that midnight has passed when the time goes back by over 12 hours.
            self._day = ("", self._day[1] + DAY_S * (clock_s < self._last_clock_s - DAY_S / 2))
        elif (midnight := f"{text[: clock.start()]}00:00:00{text[clock.end() :]}") != self._day[0]:
            self._day = (midnight, self._midnight_s(midnight, text))
        self._last_clock_s = clock_s
        return self._day[1] + clock_s

    def _midnight_s(self, midnight: str, text: str) -> float:
        candidates = {order: at for order in self._orders if (at := _date_s(midnight, order)) is not None}
        if not candidates:
            raise ValueError(f"{quoted(text)} is not a date with a time of day")
        self._orders = list(candidates)
        if not self._origins:
            self._origins, self._anchor = candidates, candidates[self._orders[0]]
            self._ambiguous = len(set(candidates.values())) > 1
        offsets = {at - self._origins[order] for order, at in candidates.items()}
        if len(offsets) > 1:
            raise cannot_read(
                f"In {quoted(text)} the day may come first, or the month: pass --date-order dmy or --date-order mdy."
            )
        return self._anchor + offsets.pop()


def _numeric_time_s(number: float) -> float:
    """Parse seconds or milliseconds since 1970, or a spreadsheet's days since 1900. Their ranges do not overlap."""
    if 36_500 < number < 73_000:
        return round((number - 25_569) * DAY_S, 3)
    for per_second in (1, 1000):
        if 9e8 < number / per_second < 4.2e9:
            return number / per_second
    raise ValueError(f"{number:g} is not a date with a time of day")


def _date_s(text: str, order: DateOrder) -> float | None:
    if date := _DAY_AND_MONTH.match(text):
        day, month = (date[1], date[2]) if order == "dmy" else (date[2], date[1])
        if int(month) > 12:
            return None
        text = f"{date[3] if len(date[3]) == 4 else '20' + date[3]}-{month:0>2}-{day:0>2}{text[date.end() :]}"
    try:
        # A zone name such as EDT causes a warning. It does not affect the differences between times.
        with warnings.catch_warnings(action="ignore"):
            parsed = parser.parse(text, default=datetime(2000, 1, 1))
        return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
    except (ValueError, ArithmeticError):
        return None
