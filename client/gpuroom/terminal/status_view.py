"""Draw a snapshot for `gpuroom status`. Everything is rich `Text`, so no name is ever read as markup."""

from collections.abc import Iterator
from itertools import groupby

from rich.text import Text

from gpuroom.backends.backend import Snapshot
from gpuroom.terminal.alerts_view import alert_lines
from gpuroom_core.text import printable
from gpuroom_core.units import GIB, format_bytes, format_duration
from gpuroom_core.wire import api
from gpuroom_core.wire.report import NO_JOB_BYTES

BAR_CELLS = 20
_IDLE_SHOWN_S = 600
LEGEND = "█ used  ▒ peak of the last minute  ░ claimed  · free"


def memory_bar(gpu: api.GpuView, cells: int = BAR_CELLS) -> Text:
    if gpu.used_bytes is None or not gpu.total_bytes:
        return Text("?" * cells, "dim")
    usable_bytes = gpu.total_bytes - (gpu.reserved_bytes or 0)
    peak_bytes = max(gpu.used_bytes, gpu.peak_bytes or 0)
    promised_bytes = gpu.used_bytes + sum(max(0, claim.claimed_bytes - (claim.used_bytes or 0)) for claim in gpu.claims)
    used, peak, promised = (
        min(cells, round(cells * size / usable_bytes))
        for size in (gpu.used_bytes, peak_bytes, max(peak_bytes, promised_bytes))
    )
    colour = "red" if peak_bytes >= 0.9 * usable_bytes else "yellow" if peak_bytes >= 0.7 * usable_bytes else "green"
    return Text.assemble(
        ("█" * used + "▒" * (peak - used), colour), ("░" * (promised - peak), "blue"), ("·" * (cells - promised), "dim")
    )


def gibibytes(size_bytes: int | None) -> str:
    return "-" if size_bytes is None else f"{size_bytes / GIB:.1f}"


def short_model(name: str | None) -> str:
    return printable(name or "unknown model").removeprefix("NVIDIA ").removeprefix("GeForce ")


def status_lines(snapshot: Snapshot) -> Iterator[Text]:
    """The caller must truncate the lines that are marked `no_wrap` to the terminal's width."""
    nodes = {node.node: node for node in snapshot.nodes}
    gpus = {name: list(own) for name, own in groupby(snapshot.gpus, lambda gpu: gpu.node)}
    for name in sorted(nodes.keys() | gpus.keys()):
        yield from _node_lines(name, nodes.get(name))
        for gpu in gpus.get(name, ()):
            yield from _gpu_lines(gpu)
        yield Text()
    if waiting := [claim for claim in snapshot.claims if claim.state == "waiting"]:
        yield Text("Waiting for room", "bold")
        yield from (Text(printable(f"  {claim.user or 'someone'}: {claim.request}")) for claim in waiting)
        yield Text()
    if important := [alert for alert in snapshot.alerts if alert.severity != "info"]:
        yield from alert_lines(important, with_actions=False)
        yield Text()
    yield Text(LEGEND, "dim")


def _node_lines(name: str, node: api.NodeView | None) -> Iterator[Text]:
    line = Text.assemble((printable(name), "bold"))
    if node and node.simulated:
        line.append("  simulated", "magenta")
    if node and not node.up:
        line.append(f"  down: last seen {node.last_seen.astimezone():%Y-%m-%d %H:%M:%S}", "bold red")
    yield line
    yield from (Text(f"  ! {printable(problem)}", "yellow") for problem in (node.problems if node else ()))


def _gpu_lines(gpu: api.GpuView) -> Iterator[Text]:
    busy = "-" if gpu.utilization_ratio is None else f"{gpu.utilization_ratio:.0%}"
    figures = f" {gibibytes(gpu.used_bytes):>5}/{gibibytes(gpu.total_bytes)} GiB"
    yield Text.assemble(
        f"{gpu.label:>3} {short_model(gpu.name):<18.18} ",
        memory_bar(gpu),
        f"{figures:<16} room {gibibytes(gpu.room_left_bytes):>5} util {busy:>4}",
        no_wrap=True,
    )
    if gpu.unavailable and not gpu.stale:
        yield Text(f"      {printable(gpu.unavailable)}", "yellow" if gpu.healthy else "bold red")
    if gpu.unified_memory:
        yield Text("      unified memory: the figures are the host's RAM", "dim")
    for process in () if gpu.partitioned else sorted(gpu.processes, key=lambda process: -(process.used_bytes or 0)):
        yield _process_line(process)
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


def allocation_label(allocation: api.GpuAllocation) -> str:
    owner = f" of {allocation.user}" if allocation.user else ""
    return printable(f"{'Slurm job' if allocation.slurm_job else 'pod'} {allocation.job}{owner}")


def _idle_note(allocation: api.GpuAllocation) -> str:
    idle_s = allocation.idle_seconds or 0
    return f", idle for {format_duration(idle_s)}" if idle_s > _IDLE_SHOWN_S else ""


def owner_label(process: api.ProcessView) -> str:
    return printable(process.user or "unknown user") + ("?" if process.user_is_uncertain else "")


def _process_line(process: api.ProcessView) -> Text:
    notes = [
        "user uncertain" if process.user_is_uncertain else None,
        f"Slurm {process.slurm_alias or process.slurm_job}" if process.slurm_job else None,
        f"pod {process.pod}" if process.pod else f"container {process.container}" if process.container else None,
        f"full in {format_duration(process.oom_in_seconds)}" if process.oom_in_seconds is not None else None,
        f"idle {format_duration(process.idle_seconds)}"
        if process.idle_seconds and process.idle_seconds > _IDLE_SHOWN_S
        else None,
    ]
    return Text.assemble(
        f"    {format_bytes(process.used_bytes):>10}  ",
        (f"{owner_label(process):<12}", "cyan"),
        f" {process.pid:>7}  ",
        ("".join(f"[{printable(note)}] " for note in notes if note), "yellow"),
        printable(process.command or process.name or ""),
        no_wrap=True,
    )
