"""`--mem auto`: ask for the memory that earlier runs of the command needed, or else the other jobs of its sweep."""

from collections.abc import Callable

from msgspec import structs

from gpuroom.launch.selection import GpuSelector, Selection, SelectionOptions
from gpuroom.launch.waiting import Waiter
from gpuroom.terminal.messages import print_stderr
from gpuroom_core.errors import NoRoom
from gpuroom_core.placement.sizing import as_mem_flag, learned_peak_bytes, size_to_ask_bytes
from gpuroom_core.units import format_bytes


def select_with_learned_size(
    selector: GpuSelector,
    options: SelectionOptions,
    key: str,
    sweep_peak_bytes: int | None,
    waiter: Waiter | None = None,
    say: Callable[[str], None] = print_stderr,
) -> Selection:
    """It changes `options` to what it has asked for."""
    own, on_server = selector.chooser.ask_both(lambda backend: backend.runs(key), None, server_optional=True)
    by_id = {run.id: run for run in [*(own or ()), *(on_server or ())]}
    runs = sorted(by_id.values(), key=lambda run: run.ended_at, reverse=True)
    peak_bytes, source = learned_peak_bytes(runs), "earlier runs"
    if peak_bytes is None and sweep_peak_bytes and not (runs and runs[0].out_of_memory):
        peak_bytes, source = sweep_peak_bytes, "runs of this command with other values"
    if peak_bytes is None:
        say("--mem auto: no earlier run of this command shows what it needs, so it takes a whole GPU.")
    else:
        options.request.mem = as_mem_flag(size_to_ask_bytes(peak_bytes))
        say(f"--mem auto: {source} peaked at {format_bytes(peak_bytes)}, so it asks for {options.request.mem}.")
        try:
            return selector.select(options, waiter)
        except NoRoom as refusal:
            if refusal.code != "never_fits":
                raise
        say("--mem auto: no shared card here can offer that, so it takes a whole GPU.")
    options.request = structs.replace(options.request, mem=None, policy="exclusive")
    return selector.select(options, waiter)
