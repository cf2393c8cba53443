"""The cluster dashboard: which GPUs have room, and which are at risk."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from . import panels, queries
from .frame import any_of, make_dashboard
from .panels import Column, chart, figure, listing, sorted_by
from .queries import per_device, with_model


def dashboard() -> Dashboard:
    where = queries.picked("node")
    room = per_device("memory_room_bytes", where)
    severe_alerts = queries.alerts(f'severity!="info", {where}')
    nodes_up = queries.series("node_up", "node", where)
    gpu = ("node", "gpu", "name")
    fullest = Column(
        "Peak", with_model(f"topk(50, {queries.peak_ratio(where)})", where), "percentunit", panels.FULLNESS
    )
    rising = with_model(f"bottomk(50, {per_device('oom_eta_seconds', where)})", where)
    sums = {"Total": "total", "Used": "used", "Room": "room", "Claimed": "claimed"}
    contents = (
        panels.origin(where),
        figure("GPUs", "On nodes that report. Each MIG instance is one.", f"count({per_device('healthy', where)})"),
        figure("Most room", "The largest job that fits on one GPU now.", f"max({room})", "bytes"),
        figure(
            "Alerts",
            "Warnings and critical alerts. A dash if nothing is scraped.",
            f"count({severe_alerts}) or 0 * count({nodes_up})",
            steps=panels.NONE_IS_GOOD,
        ),
        figure(
            "Unhealthy GPUs",
            "Lost, stuck, or with a fatal error.",
            f"sum(1 - {per_device('healthy', where)})",
            steps=panels.NONE_IS_GOOD,
        ),
        figure("Nodes down", "Their GPUs are in no other panel.", f"sum(1 - {nodes_up})", steps=panels.NONE_IS_GOOD),
        sorted_by(
            listing(
                "Where is room",
                "The 50 GPUs with most. Room counts neighbours at their peaks, their growth, and claims.",
                gpu,
                [Column("Room", with_model(f"topk(50, {room})", where), "bytes")],
            ),
            "Room",
        ),
        panels.alert_listing(where),
        sorted_by(listing("Fullest GPUs", "The last minute's peak, of what jobs can have.", gpu, [fullest]), "Peak"),
        sorted_by(
            listing(
                "Running out",
                "GPUs that a steady rise will fill. Empty if there is none.",
                gpu,
                [Column("Time left", rising, "s", panels.TIME_LEFT)],
            ),
            "Time left",
            descending=False,
        ),
        chart(
            "Memory",
            "Summed over the chosen nodes.",
            "bytes",
            {legend: f"sum({per_device(f'memory_{name}_bytes', where)})" for legend, name in sums.items()},
        ),
        chart(
            "GPUs with room for a job",
            "How many GPUs could take a job of each size.",
            "none",
            {f"{gib} GiB": f"sum({room} >= bool {gib} * 2^30)" for gib in (4, 10, 20, 40, 70)},
        ),
    )
    pickers = [any_of("node", "Node", "gpuroom_node_up")]
    return make_dashboard("cluster", "Where is room, and what is at risk.", pickers, contents)
