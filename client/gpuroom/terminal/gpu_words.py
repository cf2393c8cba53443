"""How `status` and `top` both show the parts of a node, a GPU and a process."""

from typing import Protocol

from rich.text import Text

from gpuroom_core.short_commands import short_command
from gpuroom_core.text import printable
from gpuroom_core.units import GIB, format_duration
from gpuroom_core.wire import api
from gpuroom_core.wire.report import Identity

IDLE_SHOWN_S = 600


class _Owned(Protocol):
    user: str | None
    user_is_uncertain: bool


def memory_bar(gpu: api.GpuView, cells: int) -> Text:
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


def room_gibibytes(room_bytes: int | None) -> str:
    """Rounded down, so that a request for the figure fits. It stays in tenths of a GiB, however small or large."""
    return "-" if room_bytes is None else f"{room_bytes * 10 // GIB / 10:.1f}"


def percent(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.0%}"


def short_model(name: str | None) -> str:
    return printable(name or "unknown model").removeprefix("NVIDIA ").removeprefix("GeForce ")


def allocation_label(allocation: api.GpuAllocation) -> str:
    owner = f" of {allocation.user}" if allocation.user else ""
    return printable(f"{'Slurm job' if allocation.slurm_job else 'pod'} {allocation.job}{owner}")


def owner_label(owned: _Owned) -> str:
    return printable(owned.user or "unknown user") + ("?" if owned.user_is_uncertain else "")


def down_label(node: api.NodeView, now: float) -> str:
    """`now` is the server's time."""
    return f"down: silent for {format_duration(max(0.0, now - node.last_seen.timestamp()))}"


def short_command_of(process: api.ProcessView) -> str:
    """The server of 512f7a3 sends only the whole command."""
    identity = Identity(process.pid, command=process.command)
    return printable(process.short_command or short_command(identity) or process.name or "")
