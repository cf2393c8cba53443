"""Read this machine's driver without an agent."""

from collections.abc import Collection
from contextlib import closing

from gpuroom.terminal.messages import print_slow_start_once
from gpuroom_agent.clock import boot_epoch_s
from gpuroom_agent.monitor import Monitor
from gpuroom_agent.saved_state import fresh_tracker
from gpuroom_agent.sources.nvml import NvmlSource
from gpuroom_core.wire.report import Reading


def open_local_monitor(node: str, main_indices: Collection[int] = ()) -> Monitor:
    source = NvmlSource(node, boot_epoch_s(), main_indices=main_indices)
    # Use a fixed name, so that users who name this node differently still get the same process ids. No report is sent,
    # so observations can be more frequent than an agent's.
    return Monitor(source, fresh_tracker("local"), every_s=1.0, urgent_every_s=0.0, on_slow_start=print_slow_start_once)


def read_once(node: str) -> Reading:
    with closing(open_local_monitor(node)) as monitor:
        return monitor.read().reading
