"""The users dashboard: how much memory each user holds, and where."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from . import panels, queries
from .frame import any_of, make_dashboard
from .panels import Column, chart, figure, listing, sorted_by


def dashboard() -> Dashboard:
    node, where = queries.picked("node"), queries.picked("node", "user")
    held = f"sum by (user) ({queries.per_user(where)})"
    on_gpus = queries.named(f"sum by (node, gpu, user) ({queries.per_process(where)})")
    gpu_count = f"count by (user) ({on_gpus})"
    idle_gpus = f"{queries.per_gpu('utilization_ratio', node)} == bool 0"
    on_idle_gpus = f"sum by (user) ({on_gpus} * on (node, gpu) group_left () ({idle_gpus}))"
    columns = [
        Column("Memory", held, "bytes"),
        Column("On idle GPUs", on_idle_gpus, "bytes"),
        Column("GPUs", gpu_count, "none"),
        Column("Nodes", f"count by (user) ({queries.per_user(where)})", "none"),
    ]
    contents = (
        panels.origin(node).span(6),
        figure("Users", "With memory on a GPU now.", f"count({held})").span(6),
        figure("Held", "By the chosen users.", f"sum({held})", "bytes").span(6),
        figure(
            "Unlisted",
            "In use on the chosen nodes, but by no process that the driver lists.",
            f"sum({queries.per_device('memory_unlisted_bytes', node)})",
            "bytes",
        ).span(6),
        sorted_by(
            listing("Users", "Idle means 0% at this instant. `gpuroom usage` has the hours.", ("user",), columns),
            "Memory",
        ),
        panels.alert_listing(f'user!="", {where}'),
        panels.stacked(chart("Memory by user", "Summed over the chosen nodes.", "bytes", {"{{user}}": held})),
        chart("GPUs by user", "GPUs on which the user has a process.", "none", {"{{user}}": gpu_count}),
        panels.process_listing(where).span(24).height(10),
    )
    pickers = [
        any_of("node", "Node", "gpuroom_node_up"),
        any_of("user", "User", f"gpuroom_user_memory_bytes{{{node}}}"),
    ]
    return make_dashboard("users", "Who holds how much GPU memory, and where.", pickers, contents)
