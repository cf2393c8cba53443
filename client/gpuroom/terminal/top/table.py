"""Draw the headings and rows of `gpuroom top`. They must be readable without colour."""

from collections.abc import Sequence
from datetime import datetime

from rich.text import Text

from gpuroom.terminal.charts import sparkline
from gpuroom.terminal.gpu_words import (
    IDLE_SHOWN_S,
    allocation_label,
    down_label,
    gibibytes,
    memory_bar,
    owner_label,
    percent,
    room_gibibytes,
    short_command_of,
    short_model,
)
from gpuroom.terminal.top.peaks import MAX_STEPS, STEP_S, RecentPeaks
from gpuroom_core.text import printable
from gpuroom_core.top.entries import offered_room
from gpuroom_core.units import DAY_S, GIB, HOUR_S, MINUTE_S, format_duration, format_growth
from gpuroom_core.wire import api
from gpuroom_core.wire.top_api import TopPage, TopRow, TopSelection

_MAX_NODE_CHARS = 28
_WIDE_COLUMNS = 110  # From this width, a process also shows its peak and its job.


class TopTable:
    def __init__(
        self, page: TopPage, selection: TopSelection, width: int, peaks: RecentPeaks, now: float, *, is_current: bool
    ) -> None:
        """If the page is not current, its forecasts are left out, because their time has been running."""
        self._page, self._selection, self._peaks, self._now, self._is_current = page, selection, peaks, now, is_current
        self._page_age_s = now - page.time.timestamp()
        self._width, self._is_wide = width, width >= _WIDE_COLUMNS
        # Without headings, each GPU names its node. On a narrow screen, that takes the place of the chart,
        # and of a part of the bar.
        names = [row.gpu.node for row in page.rows if row.gpu] if selection.sort != "node" else []
        longest = min(_MAX_NODE_CHARS, width // 5, max(map(len, [*names, "NODE"])))
        self._node_chars = longest if names and page.totals.nodes > 1 else 0
        spare = width - 80 - (self._node_chars + 1 if self._node_chars else 0)
        self._bar_cells = max(6, 10 + min(30, spare // 4))
        self.chart_steps = min(MAX_STEPS, 12 + spare // 12 * 4) if spare >= 0 else 0  # always whole minutes

    def headings(self) -> list[Text]:
        chart = f"LAST {self.chart_steps * STEP_S // MINUTE_S} MIN".ljust(self.chart_steps + 1)
        gpus = (
            f"{self._node_cell('NODE').plain}GPU {'MEMORY':<{self._bar_cells}} {'USED/GiB':>11} {'ROOM':>5} "
            f"UTIL TEMP POWER {chart if self.chart_steps else ''}WHO"
        )
        processes = f"{'PID':>11} {'USER':<12} {'GiB':>5} {' PEAK ' if self._is_wide else ''}{'TIME':>6} {'TREND':<13}"
        lines = [gpus, f"{processes} COMMAND"] if self._selection.processes else [gpus]
        return [Text(line.ljust(self._width), "reverse") for line in lines]

    def line(self, row: TopRow) -> Text:
        if row.node:
            return self._node_line(row.node, row.models)
        if row.gpu:
            return self._gpu_line(row.gpu, row)
        # A newer server can send a kind of row that this version does not know.
        return self._process_line(row.process) if row.process else Text()

    def _node_line(self, node: api.NodeView, models: Sequence[str | None]) -> Text:
        line = Text.assemble((printable(node.node), "bold"))
        if not node.up:
            line.append(f"  {down_label(node, self._now)}", "bold red")
        line.append("  " + ", ".join(dict.fromkeys(map(short_model, models))), "dim")
        if node.problems:
            line.append(f"  ! {'' if node.up else 'when last seen: '}{printable('; '.join(node.problems))}", "yellow")
        return line

    def _gpu_line(self, gpu: api.GpuView, row: TopRow) -> Text:
        used = f"{gibibytes(gpu.used_bytes)}/{gibibytes(gpu.total_bytes)}"
        temperature = "-" if gpu.temperature_celsius is None else f"{gpu.temperature_celsius}°C"
        power = "-" if gpu.power_watts is None else f"{gpu.power_watts:.0f}W"
        peaks = (
            self._peaks.of(gpu, self.chart_steps, self._now, is_current=self._is_current) if self.chart_steps else []
        )
        return Text.assemble(
            self._node_cell(gpu.node),
            f"{printable(gpu.label):>3} ",
            memory_bar(gpu, self._bar_cells),
            f" {used:>11} ",
            (f"{room_gibibytes(offered_room(gpu)):>5}", "bold"),
            f" {percent(gpu.utilization_ratio):>4}{temperature:>5} {power:>5} ",
            (f"{sparkline(peaks, gpu.total_bytes or 0)} " if peaks else "", "blue"),
            self._who(gpu, row),
        )

    def _node_cell(self, name: str) -> Text:
        """Node names usually differ at their end, so a long one loses its middle."""
        chars, name = self._node_chars, printable(name)
        if not chars:
            return Text()
        if len(name) > chars:
            name = f"{name[: (chars - 1) // 2]}…{name[-(chars // 2) :]}"
        return Text.assemble(_padded(name, chars, "bold"), " ")

    def _who(self, gpu: api.GpuView, row: TopRow) -> Text:
        if row.silent_seconds is not None:
            return Text(f"stale for {format_duration(row.silent_seconds + self._page_age_s)}", "bold red")
        if gpu.unavailable:
            return Text(printable(gpu.unavailable), "yellow" if gpu.healthy else "bold red")
        users = [owner_label(user) for user in row.users]
        if (gpu.exporter or not users) and gpu.allocations:
            users = [*users, *map(allocation_label, gpu.allocations)]
        elif (gpu.unlisted_bytes or 0) > GIB:
            users = [*users, "(processes unknown)" if gpu.exporter else "(unlisted)"]
        claims = [f"claimed by {claim.user or 'someone'}" for claim in gpu.claims if not claim.used_bytes]
        full_in_s = gpu.oom_in_seconds if self._is_current else None
        warning = "" if full_in_s is None else f"full in {format_duration(full_in_s)} "
        return Text.assemble((warning, "bold red"), (printable(", ".join([*users, *claims])), "cyan"))

    def _process_line(self, process: api.ProcessView) -> Text:
        notes = [] if process.local_rank is None else [f"rank {process.local_rank}"]
        if self._is_wide and (process.slurm_job or process.pod):
            notes += [
                f"Slurm {process.slurm_alias or process.slurm_job}" if process.slurm_job else f"pod {process.pod}"
            ]
        return Text.assemble(
            (f"{process.pid:>11} ", "dim"),
            _user_cell(process),
            f" {gibibytes(process.used_bytes):>5} ",
            f"{gibibytes(process.peak_bytes):>5} " if self._is_wide else "",
            f"{_run_time(process.started_at, self._page.time):>6} ",
            _trend(process),
            ("".join(f" [{printable(note)}]" for note in notes), "yellow"),
            f" {short_command_of(process)}",
        )


def _padded(text: str, chars: int, style: str = "") -> Text:
    """By the terminal's cells, because some letters take two."""
    cell = Text(text, style)
    cell.truncate(chars, overflow="ellipsis", pad=True)
    return cell


def _user_cell(process: api.ProcessView) -> Text:
    """A long name is cut before the mark that says that it is a guess."""
    label = owner_label(process)
    if process.user_is_uncertain and Text(label).cell_len > 12:
        return Text.assemble(_padded(label, 11, "cyan"), ("?", "cyan"))
    return _padded(label, 12, "cyan")


def _trend(process: api.ProcessView) -> Text:
    if process.growth_bytes_per_second:
        return _padded(f"+{format_growth(process.growth_bytes_per_second)}", 13, "yellow")
    idle_s = process.idle_seconds or 0
    return _padded(f"idle {format_duration(idle_s)}" if idle_s > IDLE_SHOWN_S else "", 13, "dim")


def _run_time(started_at: datetime, at: datetime) -> str:
    seconds = max(0, int((at - started_at).total_seconds()))
    if seconds < HOUR_S:
        return f"{seconds // MINUTE_S}m{seconds % MINUTE_S:02d}s"
    if seconds < DAY_S:
        return f"{seconds // HOUR_S}h{seconds % HOUR_S // MINUTE_S:02d}m"
    days = seconds // DAY_S
    return f"{days}d{seconds % DAY_S // HOUR_S:02d}h" if days < 100 else f"{days}d"
