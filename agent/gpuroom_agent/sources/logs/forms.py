"""Recognise the forms in which `nvidia-smi` writes, and notice a log that mixes them."""

import re

from gpuroom_agent.sources.logs.layout import Layout, read_header
from gpuroom_agent.sources.logs.sample import ParseNotes, cannot_read

TABLE = "the table of plain `nvidia-smi`"
REPORT = "the report of `nvidia-smi -q`"
BANNER = re.compile(r"\| *NVIDIA-SMI ", re.I)
REPORT_TITLE = re.compile(r"=+ ?NVSMI LOG ?=+", re.I)
# Reading a line as a header is slow, so these words must be in it first.
_MEMORY_HEADING = re.compile(r"used|free|\bfb\b", re.I)
_ROW_WITH_SIZE = re.compile(r"[0-9][^a-z]*,(?:.*,)? [0-9]+ MiB(?:,|$)")


def form_of_layout(layout: Layout) -> str:
    """Logs whose rows name their GPUs or their times in different ways cannot be joined, so they count as two forms."""
    places = layout.places
    gpus = "by index" if "index" in places else "by UUID or bus id" if "id" in places else "with no index"
    rows = f"rows of {'processes on ' if layout.per_process else ''}GPUs {gpus}"
    if not layout.is_monitor:
        return rows
    times = "dates" if "date" in places else "times but no dates" if "time" in places else "no times"
    return f"{rows} from {'pmon' if layout.per_process else 'dmon'}, with {times}"


def form_begun_by(line: str) -> str | None:
    """Only a form that holds memory readings counts."""
    if BANNER.match(line):
        return TABLE
    if REPORT_TITLE.match(line):
        return REPORT
    layout = read_header(line) if _MEMORY_HEADING.search(line) else None
    return form_of_layout(layout) if layout and layout.memory_role else None


class OtherForms:
    """A loop may print two forms in turn, and then either one tells the whole story. Two joined logs do not."""

    def __init__(self, own_form: str, notes: ParseNotes) -> None:
        self._own_form, self._notes = own_form, notes
        self._first: tuple[int, str] | None = None
        self._is_away, self._returns = False, 0

    def check(self, number: int, line: str) -> bool:
        """For a line that the reader has no use for. Returns whether it is in another form."""
        form = form_begun_by(line)
        if form is None and self._own_form in (TABLE, REPORT) and _ROW_WITH_SIZE.match(line):
            form = "rows of `--query-gpu`"
        if form is None or form == self._own_form:
            return False
        self._first, self._is_away = self._first or (number, form), True
        return True

    def back_to_own_form(self) -> None:
        self._returns += self._is_away
        self._is_away = False

    def finish(self) -> None:
        if self._first is None:
            return
        number, form = self._first
        fact = f"The log mixes two forms: {self._own_form}, and from line {number} {form}."
        if self._returns < 2:
            raise cannot_read(fact, "Split the file where the form changes, and analyse each part alone.")
        self._notes.note(f"{fact} They take turns, and only the former was read.")
