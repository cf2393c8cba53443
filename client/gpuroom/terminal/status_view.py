"""Draw a snapshot for `gpuroom status`. Everything is rich `Text`, so no name is ever read as markup."""

from collections.abc import Iterator
from itertools import groupby

from rich.text import Text

from gpuroom.backends.backend import Snapshot
from gpuroom.terminal.alerts_view import alert_lines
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
from gpuroom_core.text import name_order, printable
from gpuroom_core.units import format_bytes, format_duration
from gpuroom_core.wire import api
from gpuroom_core.wire.report import NO_JOB_BYTES

_BAR_CELLS = 20
LEGEND = "█ used  ▒ peak of the last minute  ░ claimed  · free"


def status_lines(snapshot: Snapshot, width: int) -> Iterator[Text]:
    """The caller must truncate the lines that are marked `no_wrap` to the terminal's `width`."""
    nodes = {node.node: node for node in snapshot.nodes}
    gpus = {name: list(own) for name, own in groupby(snapshot.gpus, lambda gpu: gpu.node)}
    for name in sorted(nodes.keys() | gpus.keys(), key=name_order):
        yield from _node_lines(name, nodes.get(name), snapshot.time.timestamp())
        for gpu in gpus.get(name, ()):
            yield from _gpu_lines(gpu, width)
        yield Text()
    if waiting := [claim for claim in snapshot.claims if claim.state == "waiting"]:
        yield Text("Waiting for room", "bold")
        yield from (Text(printable(f"  {claim.user or 'someone'}: {claim.request}")) for claim in waiting)
        yield Text()
    if important := [alert for alert in snapshot.alerts if alert.severity != "info"]:
        yield from alert_lines(important, with_actions=False)
        yield Text()
    yield Text(LEGEND, "dim")


def _node_lines(name: str, node: api.NodeView | None, now: float) -> Iterator[Text]:
    line = Text.assemble((printable(name), "bold"))
    if node and node.simulated:
        line.append("  simulated", "magenta")
    if node and node.managed:
        line.append("  the scheduler hands out these GPUs", "dim")
    if node and not node.up:
        line.append(f"  {down_label(node, now)}, last seen {node.last_seen.astimezone():%Y-%m-%d %H:%M:%S}", "bold red")
    yield line
    when = "when last seen: " if node and not node.up else ""
    yield from (Text(f"  ! {when}{printable(problem)}", "yellow") for problem in (node.problems if node else ()))


def _gpu_lines(gpu: api.GpuView, width: int) -> Iterator[Text]:
    figures = f" {gibibytes(gpu.used_bytes):>5}/{gibibytes(gpu.total_bytes)} GiB"
    yield Text.assemble(
        f"{gpu.label:>3} {short_model(gpu.name):<18.18} ",
        memory_bar(gpu, _BAR_CELLS),
        f"{figures:<16} room {room_gibibytes(gpu.room_left_bytes):>5} util {percent(gpu.utilization_ratio):>4}",
        no_wrap=True,
    )
    if gpu.unavailable and not gpu.stale:
        yield Text(f"      {printable(gpu.unavailable)}", "yellow" if gpu.healthy else "bold red")
    if gpu.unified_memory:
        yield Text("      unified memory: the figures are the host's RAM", "dim")
    for process in () if gpu.partitioned else sorted(gpu.processes, key=lambda process: -(process.used_bytes or 0)):
        yield _process_line(process, width)
    if (gpu.unlisted_bytes or 0) > NO_JOB_BYTES and not gpu.partitioned:
        whose = "processes unknown" if gpu.exporter else "unlisted: no visible process explains it"
        yield Text(f"    {format_bytes(gpu.unlisted_bytes):>10}  {whose}", "dim")
    # A job that has a process is named on the line of that process.
    named = {(process.slurm_job, process.pod) for process in gpu.processes}
    for allocation in [each for each in gpu.allocations if (each.slurm_job, each.pod) not in named]:
        yield Text(f"{'':>16}given to {allocation_label(allocation)}{_idle_note(allocation)}", "cyan", no_wrap=True)
    for claim in gpu.claims:
        holder = printable(claim.user or "someone")
        yield Text(f"    {format_bytes(claim.claimed_bytes):>10}  claimed by {holder}", "blue", no_wrap=True)
    for share in gpu.held_back:
        reason = printable(f"held back for {share.user or 'someone'}, who waits for {share.request}")
        yield Text(f"    {format_bytes(share.held_back_bytes):>10}  {reason}", "blue", no_wrap=True)


def _idle_note(allocation: api.GpuAllocation) -> str:
    idle_s = allocation.idle_seconds or 0
    return f", idle for {format_duration(idle_s)}" if idle_s > IDLE_SHOWN_S else ""


def _process_line(process: api.ProcessView, width: int) -> Text:
    notes = [
        "user uncertain" if process.user_is_uncertain else None,
        f"Slurm {process.slurm_alias or process.slurm_job}" if process.slurm_job else None,
        f"pod {process.pod}" if process.pod else f"container {process.container}" if process.container else None,
        f"full in {format_duration(process.oom_in_seconds)}" if process.oom_in_seconds is not None else None,
        f"idle {format_duration(process.idle_seconds)}"
        if process.idle_seconds and process.idle_seconds > IDLE_SHOWN_S
        else None,
    ]
    line = Text.assemble(
        f"    {format_bytes(process.used_bytes):>10}  ",
        (f"{owner_label(process):<12}", "cyan"),
        f" {process.pid:>7}  ",
        ("".join(f"[{printable(note)}] " for note in notes if note), "yellow"),
        no_wrap=True,
    )
    whole, short = printable(process.command or ""), short_command_of(process)
    # The whole command hides the script if it is cut off, and it never has a notebook's name.
    shows_script = line.cell_len + Text(whole).cell_len <= width and short.partition(" ")[0] in whole
    return line.append(whole if shows_script else short)
