"""One node and its GPUs."""

from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.builders.dashboard import Dashboard

from . import panels, queries
from .frame import any_of, make_dashboard, one_of
from .panels import Column, chart, figure, listing, sorted_by
from .queries import per_device, per_gpu

_SIZES = ("used", "peak", "room", "claimed", "unlisted")
_VITALS = (
    ("Utilisation", "Share of the time that a kernel ran.", "percentunit", "utilization_ratio"),
    ("Temperature", "Of each GPU.", "celsius", "temperature_celsius"),
    ("Power", "Drawn by each GPU.", "watt", "power_watts"),
)


def dashboard() -> Dashboard:
    node, where = queries.picked("node"), queries.picked("node", "gpu")
    time_left = per_gpu("oom_eta_seconds", where)
    columns = [
        Column("Total", queries.with_model(per_gpu("memory_total_bytes", where), where), "bytes"),
        *(Column(name.capitalize(), per_gpu(f"memory_{name}_bytes", where), "bytes") for name in _SIZES),
        Column("Time left", time_left, "s", panels.TIME_LEFT),
        Column("Healthy", per_gpu("healthy", where), "bool_yes_no", [("red", None), ("green", 1)]),
    ]
    gpus = listing(
        "GPUs", "GPU 0:1 is the second MIG instance of GPU 0, and part of its row.", ("gpu", "name"), columns
    )
    by_process = {"GPU {{gpu}}: {{user}} {{name}} ({{pid}})": queries.per_process(where)}
    contents: tuple[panels.Panel, ...] = (
        panels.origin(node),
        figure(
            "Reporting",
            "While the node is silent, its GPUs have no current figures.",
            f"max(gpuroom_node_up{{{node}}})",
            "bool_yes_no",
            [("red", None), ("green", 1)],
        ),
        figure("Used", "By all jobs.", f"sum({per_device('memory_used_bytes', where)})", "bytes"),
        figure("Most room", "On one GPU.", f"max({per_device('memory_room_bytes', where)})", "bytes"),
        figure(
            "Fullest GPU",
            "The last minute's peak, of what jobs can have.",
            f"max({queries.peak_ratio(where)})",
            "percentunit",
            panels.FULLNESS,
        ),
        figure("Time left", "Until a steady rise fills a GPU.", f"min({time_left})", "s", panels.TIME_LEFT),
        sorted_by(gpus, "GPU", descending=False).span(24),
        _memory_band(where).span(24).repeat("gpu").repeat_direction("h").max_per_row(2),
        panels.stacked(chart("Memory by process", "The largest processes of each GPU.", "bytes", by_process)),
        chart("Time left", "Until a steady rise fills the GPU. Empty if none does.", "s", {"GPU {{gpu}}": time_left}),
        panels.process_listing(where),
        panels.alert_listing(node),
        *(
            chart(title, description, unit, {"GPU {{gpu}}": per_gpu(metric, where)}).span(8)
            for title, description, unit, metric in _VITALS
        ),
    )
    pickers = [one_of("node", "Node", "gpuroom_node_up"), any_of("gpu", "GPU", f"gpuroom_gpu_info{{{node}}}")]
    return make_dashboard("node", "One node's GPUs: use and peaks, processes, and time left.", pickers, contents)


def _memory_band(where: str) -> timeseries.Panel:
    used = per_gpu("memory_used_bytes", where)
    lines = {
        "Limit": f"{used} + {per_gpu('memory_free_bytes', where)}",
        "Peak": queries.peak_per_step(where),
        "Used": used,
    }
    panel = chart("GPU $gpu", "The band reaches up to the peak, so spikes between scrapes show.", "bytes", lines)
    panels.style(panel, "Limit", color=_fixed("red"), custom_lineStyle={"fill": "dash", "dash": [10, 10]})
    panels.style(panel, "Peak", color=_fixed("orange"), custom_fillBelowTo="Used", custom_fillOpacity=25)
    panels.style(panel, "Used", color=_fixed("blue"), custom_lineWidth=2)
    return panel


def _fixed(colour: str) -> dict[str, str]:
    return {"mode": "fixed", "fixedColor": colour}
