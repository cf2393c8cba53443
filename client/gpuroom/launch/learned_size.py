"""`--mem auto`: ask for the memory that earlier runs of the command needed."""

from msgspec import structs

from gpuroom.launch.selection import GpuSelector, Selection, SelectionOptions
from gpuroom.terminal.messages import print_stderr
from gpuroom_core.errors import NoRoom
from gpuroom_core.placement.sizing import as_mem_flag, learned_peak_bytes, size_to_ask_bytes
from gpuroom_core.units import format_bytes


def select_with_learned_size(selector: GpuSelector, options: SelectionOptions, key: str) -> Selection:
    own, on_server = selector.chooser.ask_both(lambda backend: backend.runs(key), None, server_optional=True)
    runs = {run.id: run for run in [*(own or ()), *(on_server or ())]}
    peak_bytes = learned_peak_bytes(sorted(runs.values(), key=lambda run: run.ended_at, reverse=True))
    if peak_bytes is None:
        print_stderr("--mem auto: no earlier run of this command shows what it needs, so it takes a whole GPU.")
    else:
        options.request.mem = as_mem_flag(size_to_ask_bytes(peak_bytes))
        print_stderr(
            f"--mem auto: earlier runs peaked at {format_bytes(peak_bytes)}, so it asks for {options.request.mem}."
        )
        try:
            return selector.select(options)
        except NoRoom as refusal:
            if refusal.code != "never_fits":
                raise
        print_stderr("--mem auto: no shared card here can offer that, so it takes a whole GPU.")
    options.request = structs.replace(options.request, mem=None, policy="exclusive")
    return selector.select(options)
