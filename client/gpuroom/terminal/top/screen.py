"""Put together one screen of `gpuroom top`, and change what it shows when a key is pressed."""

from typing import get_args

from msgspec import structs
from rich.text import Text

from gpuroom.backends.server_top import MAX_SHOWN_ALERTS
from gpuroom.backends.top_answer import TopAnswer
from gpuroom.terminal.top.help import HELP, LEGEND
from gpuroom.terminal.top.keyboard import Key
from gpuroom.terminal.top.poller import TopPoller
from gpuroom.terminal.top.summary import summary_lines
from gpuroom.terminal.top.table import TopTable
from gpuroom_core.text import printable
from gpuroom_core.wire.top_api import TopQuery, TopRow, TopSelection, TopSort

# Rows that are fetched above and below the screen, so that most presses of an arrow key need no request.
_MARGIN_ROWS = 8
_SORTS: tuple[TopSort, ...] = get_args(TopSort)


def query_around(selection: TopSelection, first: int, rows: int) -> TopQuery:
    return TopQuery(selection, max(0, first - _MARGIN_ROWS), rows + 2 * _MARGIN_ROWS)


class TopScreen:
    def __init__(self, poller: TopPoller, selection: TopSelection, my_name: str) -> None:
        self._poller, self._selection, self._my_name = poller, selection, my_name
        self._other_user = None if selection.user == my_name else selection.user
        self._first, self._page_rows, self._shows_help = 0, 1, False

    def press(self, key: Key) -> None:
        if self._shows_help or key == "help":
            self._shows_help = not self._shows_help
            return
        page, everything = max(1, self._page_rows - 1), self._poller.latest.answer.page.row_count
        moves = {"up": -1, "down": 1, "page_up": -page, "page_down": page, "home": -everything, "end": everything}
        if key in moves:
            self._first = max(0, min(self._first + moves[key], everything - self._page_rows))
        else:
            self._selection, self._first = self._changed_selection(key), 0

    def _changed_selection(self, key: Key) -> TopSelection:
        selection = self._selection
        if key == "processes":
            return structs.replace(selection, processes=not selection.processes)
        if key == "mine":
            user = self._other_user if selection.user == self._my_name else self._my_name
            return structs.replace(selection, user=user)
        if key == "reverse":
            return structs.replace(selection, reverse=not selection.reverse)
        position = _SORTS.index(selection.sort) + (1 if key == "next_sort" else -1)
        return structs.replace(selection, sort=_SORTS[position % len(_SORTS)], reverse=False)

    def all_lines(self, width: int) -> list[Text]:
        """For a pipe. The poller must have been asked for all rows."""
        poller, latest = self._poller, self._poller.latest
        head, table, rows = (
            summary_lines(poller, latest, None),
            self._table(latest.answer, width),
            latest.answer.page.rows,
        )
        poller.want_charts([row.gpu for row in rows if row.gpu], table.chart_steps)
        poller.load_charts()
        body = [table.line(row) for row in rows] or _no_rows(latest.answer)
        return [*head, *table.headings(), *body, Text(LEGEND, "dim")]

    def window(self, width: int, height: int) -> list[Text]:
        """Until the wanted rows have arrived, it shows the nearest of those that it has."""
        poller, latest = self._poller, self._poller.latest
        answer, page, table = latest.answer, latest.answer.page, self._table(latest.answer, width)
        head = summary_lines(poller, latest, min(MAX_SHOWN_ALERTS, height // 8))
        if self._shows_help:
            return _filled([head[0], *map(Text, HELP)], Text("q quit  ? back", "dim"), height)
        head += table.headings()
        self._page_rows = max(1, height - len(head) - 1)
        self._ask_for_missing_rows(answer, height)
        start = max(0, min(self._first - page.offset, len(page.rows) - self._page_rows))
        shown = page.rows[start : start + self._page_rows]
        poller.want_charts([row.gpu for row in shown if row.gpu], table.chart_steps)
        body = [table.line(row) for row in shown] or _no_rows(answer)
        if page.offset + start and len(shown) > 1:
            body[0] = _continued(shown[0], shown[1], answer.query.selection) or body[0]
        if poller.is_stale():
            body = [Text(line.plain, "dim") for line in body]
        first = page.offset + start + 1
        place = f"{first}-{first + len(shown) - 1} of {page.row_count}" if len(shown) < page.row_count else ""
        return _filled([*head, *body], _keys_line(answer.query.selection, place, width), height)

    def _table(self, answer: TopAnswer, width: int) -> TopTable:
        poller, selection = self._poller, answer.query.selection
        return TopTable(answer.page, selection, width, poller.peaks, poller.now(), is_current=not poller.is_stale())

    def _ask_for_missing_rows(self, answer: TopAnswer, height: int) -> None:
        page = answer.page
        if answer.query.selection == self._selection:
            self._first = max(0, min(self._first, page.row_count - self._page_rows))
            end = min(self._first + self._page_rows, page.row_count)
            if page.offset <= self._first and end <= page.offset + len(page.rows):
                self._poller.want_rows(answer.query)
                return
        self._poller.want_rows(query_around(self._selection, self._first, height))


def _filled(lines: list[Text], last: Text, height: int) -> list[Text]:
    return [*lines[: height - 1], *[Text()] * (height - 1 - len(lines)), last]


def _continued(first: TopRow, second: TopRow, selection: TopSelection) -> Text | None:
    """A line in place of the first row. It says where the next rows belong, if their heading has scrolled away."""
    if second.process and not (first.gpu and selection.sort != "node"):
        return Text(printable(f"{second.process.node} GPU {second.process.gpu_label}, continued"), "dim")
    if second.gpu and not first.node and selection.sort == "node":
        return Text(printable(f"{second.gpu.node}, continued"), "dim")
    return None


def _no_rows(answer: TopAnswer) -> list[Text]:
    if answer.page.totals.nodes:
        return [Text(printable(f"No GPU has a process, a claim or a job of {answer.query.selection.user}."))]
    return [
        Text("No GPU has been reported yet."),
        Text("On the server, `gpuroom invite NAME --url URL` prints how to add a node."),
    ]


def _keys_line(selection: TopSelection, place: str, width: int) -> Text:
    """It names the order and the filter of the rows on the screen. A narrow screen gets fewer of the other parts."""
    sort = f"s sort: {selection.sort}" + (" (reversed)" if selection.reverse else "")
    mine = "m mine" if selection.user is None else f"m only {printable(selection.user, 16)}"
    parts = ["q quit", "? help", sort, "r reverse", mine, "p processes", place, LEGEND]
    for spare_part in ("", LEGEND, "r reverse", "p processes"):
        parts = [part for part in parts if part != spare_part]
        if len("  ".join(parts)) <= width:
            break
    return Text("  ".join(parts), "dim")
