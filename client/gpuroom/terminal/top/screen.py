"""Lay out one screen of `gpuroom top`. It must be readable without colour."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime

from rich.text import Text

from gpuroom.backends.backend import Snapshot
from gpuroom.terminal.alerts_view import severity_style
from gpuroom.terminal.charts import sparkline
from gpuroom.terminal.status_view import (
    allocation_label,
    gibibytes,
    memory_bar,
    owner_label,
    short_model,
)
from gpuroom.terminal.top.keyboard import Key
from gpuroom.terminal.top.poller import HISTORY_STEP_S, MAX_HISTORY_STEPS, TopPoller
from gpuroom_core.text import counted, printable
from gpuroom_core.units import GIB, format_bytes, format_duration
from gpuroom_core.wire import api

_MAX_ALERT_LINES = 3
_LEGEND = "█ used ▒ peak ░ claimed · free"

# Node headings are rendered in advance. GPU and process rows are rendered only when they are visible.
_Row = Text | api.GpuView | api.ProcessView


class TopScreen:
    def __init__(self, poller: TopPoller) -> None:
        self._poller = poller
        self._first, self._page_rows, self._with_processes = 0, 1, False
        self._rows: list[_Row] = []
        self._rows_of: Snapshot | None = None

    def press(self, key: Key) -> None:
        if key == "processes":
            self._with_processes, self._rows_of = not self._with_processes, None
        page, everything = self._page_rows, len(self._rows)
        moves = {"up": -1, "down": 1, "page_up": -page, "page_down": page, "home": -everything, "end": everything}
        self._first = max(0, self._first + moves.get(key, 0))

    def all_lines(self, width: int, now: float) -> list[Text]:
        rows = [self._line(row, width, now) for row in self._current_rows()]
        return [*self._head(width, now, len(self._poller.snapshot.alerts)), *rows, Text(_LEGEND, "dim")]

    def window(self, width: int, height: int, now: float) -> list[Text]:
        head, rows = self._head(width, now, min(_MAX_ALERT_LINES, height // 8)), self._current_rows()
        self._page_rows = max(1, height - len(head) - 1)
        self._first = max(0, min(self._first, len(rows) - self._page_rows))
        shown = rows[self._first : self._first + self._page_rows]
        self._poller.on_screen = [row for row in shown if isinstance(row, api.GpuView)]
        body = [self._line(row, width, now) for row in shown]
        if self._poller.is_stale(now):
            body = [Text(line.plain, "dim") for line in body]
        place = f"↑↓ {self._first + 1}-{self._first + len(shown)} of {len(rows)}  " if len(shown) < len(rows) else ""
        foot = Text(f"q quit  p processes  {place}{_LEGEND}", "dim")
        return [*head, *body, *[Text()] * (self._page_rows - len(body)), foot]

    def _current_rows(self) -> list[_Row]:
        snapshot = self._poller.snapshot
        if snapshot is not self._rows_of:
            self._rows, self._rows_of = list(_rows(snapshot, self._with_processes)), snapshot
        return self._rows

    def _head(self, width: int, now: float, alert_lines: int) -> list[Text]:
        poller, snapshot = self._poller, self._poller.snapshot
        important = [alert for alert in snapshot.alerts if alert.severity != "info" and not alert.silenced]
        lines = [_title(snapshot, len(important), poller.taken_at)]
        if poller.is_stale(now):
            cause = printable(poller.failure or "The server is slow to answer.")
            lines.append(Text(f"STALE: this is {format_duration(now - poller.taken_at)} old. {cause}", "bold red"))
        elif snapshot.note:
            lines.append(Text(printable(snapshot.note), "yellow"))
        for alert in important[:alert_lines]:
            summary = printable(alert.summary)
            lines.append(
                Text.assemble((f"{printable(alert.severity)}: ", severity_style(alert.severity)), summary, no_wrap=True)
            )
        cells, steps = _widths(width)
        history_heading = f"LAST {steps * HISTORY_STEP_S // 60} MIN"
        columns = f"GPU {'MEMORY':<{cells}} {'USED/GiB':>11} {'ROOM':>5} UTIL {history_heading:<{steps}} WHO"
        return [*lines, Text(columns.ljust(width), "reverse")]

    def _line(self, row: _Row, width: int, now: float) -> Text:
        if isinstance(row, Text):
            return row
        if isinstance(row, api.ProcessView):
            owner = (f"{owner_label(row):<12}", "cyan")
            command = printable(row.command or row.name or "")
            return Text.assemble(f"    {format_bytes(row.used_bytes):>10}  ", owner, f" {row.pid:>7}  {command}")
        cells, steps = _widths(width)
        busy = "-" if row.utilization_ratio is None else f"{row.utilization_ratio:.0%}"
        used = f"{gibibytes(row.used_bytes)}/{gibibytes(row.total_bytes)}"
        return Text.assemble(
            f"{row.label:>3} ",
            memory_bar(row, cells),
            f" {used:>11} ",
            (f"{gibibytes(None if row.unavailable else row.room_left_bytes):>5}", "bold"),
            f" {busy:>4} ",
            (sparkline(self._poller.recent_peaks(row, steps, now), row.total_bytes or 0), "blue"),
            " ",
            _users_column(row),
            no_wrap=True,
        )


def _widths(width: int) -> tuple[int, int]:
    """Returns the widths of the memory bar and of the sparkline. The sparkline always covers whole minutes."""
    spare = max(0, width - 80)
    return 14 + min(26, spare // 4), min(MAX_HISTORY_STEPS, 12 + spare // 12 * 4)


def _title(snapshot: Snapshot, alerts: int, taken_at: float) -> Text:
    gpus = [gpu for gpu in snapshot.gpus if not gpu.partitioned]
    rooms = [gpu.room_left_bytes for gpu in gpus if gpu.room_left_bytes is not None and not gpu.unavailable]
    down = sum(not node.up for node in snapshot.nodes)
    waiting = sum(claim.state == "waiting" for claim in snapshot.claims)
    facts = [
        counted(len(gpus), "GPU"),
        f"room {format_bytes(sum(rooms)) if rooms else '-'}",
        counted(alerts, "alert"),
        *([f"{counted(down, 'node')} down"] if down else ()),
        *([f"{waiting} waiting"] if waiting else ()),
    ]
    label = "simulated  " if any(node.simulated for node in snapshot.nodes) else ""
    clock = f"  {datetime.fromtimestamp(taken_at):%H:%M:%S}  "
    return Text.assemble(("gpuroom", "bold"), clock, (label, "magenta"), ", ".join(facts))


def _rows(snapshot: Snapshot, with_processes: bool) -> Iterator[_Row]:
    nodes, gpus = {node.node: node for node in snapshot.nodes}, defaultdict(list)
    for gpu in snapshot.gpus:
        gpus[gpu.node].append(gpu)
    if not nodes and not gpus:
        yield Text("No GPU has been reported yet.")
        yield Text("On the server, `gpuroom invite NAME --url URL` prints how to add a node.")
    for name in sorted(nodes.keys() | gpus.keys()):
        yield _heading(name, nodes.get(name), gpus[name])
        for gpu in gpus[name]:
            yield gpu
            if with_processes and not gpu.partitioned:
                yield from sorted(gpu.processes, key=lambda process: -(process.used_bytes or 0))


def _heading(name: str, node: api.NodeView | None, gpus: list[api.GpuView]) -> Text:
    line = Text.assemble((printable(name), "bold"), no_wrap=True)
    if node and not node.up:
        line.append(f"  down: last seen {node.last_seen.astimezone():%Y-%m-%d %H:%M:%S}", "bold red")
    line.append("  " + ", ".join(dict.fromkeys(short_model(gpu.name) for gpu in gpus)), "dim")
    if node and node.problems:
        line.append(f"  ! {printable('; '.join(node.problems))}", "yellow")
    return line


def _users_column(gpu: api.GpuView) -> Text:
    if gpu.stale:
        return Text("stale", "bold red")
    if gpu.unavailable:
        return Text(printable(gpu.unavailable), "yellow" if gpu.healthy else "bold red")
    held_bytes: Counter[str] = Counter()
    for process in gpu.processes:
        held_bytes[owner_label(process)] += process.used_bytes or 0
    if gpu.exporter and gpu.allocations:
        held_bytes.update(map(allocation_label, gpu.allocations))
    elif (gpu.unlisted_bytes or 0) > GIB:
        held_bytes["(processes unknown)" if gpu.exporter else "(unlisted)"] = gpu.unlisted_bytes or 0
    names = [name for name, _ in held_bytes.most_common()]
    names += [f"claimed by {claim.user or 'someone'}" for claim in gpu.claims if not claim.used_bytes]
    warning = "" if gpu.oom_in_seconds is None else f"full in {format_duration(gpu.oom_in_seconds)} "
    return Text.assemble((warning, "bold red"), (printable(", ".join(names)), "cyan"))
