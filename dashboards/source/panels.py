"""The kinds of panel that the dashboards are made of, so that all look and link alike."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from . import queries

SOURCE = model.DataSourceRef("prometheus", "${datasource}")
Panel = stat.Panel | table.Panel | timeseries.Panel
# A colour, and the value from which it applies.
Steps = Sequence[tuple[str, float | None]]
PLAIN: Steps = [("text", None)]
NONE_IS_GOOD: Steps = [("green", None), ("red", 1)]
FULLNESS: Steps = [("green", None), ("orange", 0.9), ("red", 0.97)]
TIME_LEFT: Steps = [("text", None), ("red", 0), ("orange", 600), ("text", 3600)]

_HEADINGS = {"gpu": "GPU", "pid": "PID", "job_id": "Job", "slurm_job": "Slurm job"}
_LINKED_DASHBOARDS = {"node": "gpuroom-node", "user": "gpuroom-users"}
_SEVERITY_COLOURS = {"critical": "red", "warning": "orange", "info": "blue"}
_COLOURED = {"custom_cellOptions": {"type": "color-text"}}


class Column(NamedTuple):
    heading: str
    query: str
    unit: str
    steps: Steps = PLAIN


def figure(title: str, description: str, query: str, unit: str = "none", steps: Steps = PLAIN) -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .with_target(_target(0, query).instant())
        .unit(unit)
        .no_value("–")
        .thresholds(_thresholds(steps))
        .graph_mode(styles.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .span(4)
        .height(4)
    )


def origin(where: str) -> stat.Panel:
    words = {"0": model.ValueMappingResult("Measured", "green"), "1": model.ValueMappingResult("SIMULATED", "purple")}
    query = f"max(gpuroom_node_simulated{{{where}}})"
    panel = figure("Data", "SIMULATED if any of the chosen nodes is.", query)
    return panel.mappings([model.ValueMap(words)]).color_mode(styles.BigValueColorMode.BACKGROUND)


def chart(title: str, description: str, unit: str, lines: Mapping[str, str]) -> timeseries.Panel:
    """`lines` maps each legend to its query."""
    targets = [_target(n, query).range().legend_format(legend) for n, (legend, query) in enumerate(lines.items())]
    legend = common.VizLegendOptions().show_legend(True).display_mode(styles.LegendDisplayMode.LIST)
    return (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .targets([*targets])
        .unit(unit)
        .min(0)
        .show_points(styles.VisibilityMode.NEVER)
        .legend(legend.placement(styles.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI).sort(styles.SortOrder.DESCENDING))
        .span(12)
        .height(8)
    )


def stacked(panel: timeseries.Panel) -> timeseries.Panel:
    return panel.stacking(common.StackingConfig().mode(styles.StackingMode.NORMAL)).fill_opacity(40)


def listing(
    title: str, description: str, labels: Sequence[str], columns: Sequence[Column], name_heading: str = "Model"
) -> table.Panel:
    """One row for each set of `labels`. A column without a heading only supplies rows."""
    targets = [_target(n, column.query).instant().format(PromQueryFormat.TABLE) for n, column in enumerate(columns)]
    # Grafana names the value's field after its query only if there are several.
    fields = [f"Value #{_ref(n)}" for n in range(len(columns))] if len(columns) > 1 else ["Value"]
    headings = {label: {**_HEADINGS, "name": name_heading}.get(label, label.capitalize()) for label in labels}
    headings |= {field: column.heading for field, column in zip(fields, columns, strict=True) if column.heading}
    layout = {"indexByName": {field: n for n, field in enumerate(headings)}, "renameByName": headings}
    panel = table.Panel().title(title).description(description).datasource(SOURCE).targets([*targets])
    panel.transformations(
        [
            model.DataTransformerConfig("merge", options={}),
            model.DataTransformerConfig("filterFieldsByName", options={"include": {"names": list(headings)}}),
            model.DataTransformerConfig("organize", options=layout),
        ]
    )
    for column in columns:
        if column.heading:
            style(panel, column.heading, unit=column.unit, thresholds=_thresholds(column.steps).build(), **_COLOURED)
    for label in labels:
        if uid := _LINKED_DASHBOARDS.get(label):
            kept = "${datasource:queryparam}&${__url_time_range}"
            url = f"/d/{uid}?var-{label}=${{__value.raw:percentencode}}&{kept}"
            style(panel, headings[label], links=[{"title": f"Show this {label}", "url": url}])
    return panel.span(12).height(8)


def sorted_by(panel: table.Panel, heading: str, *, descending: bool = True) -> table.Panel:
    return panel.sort_by([common.TableSortByFieldState().display_name(heading).desc(descending)])


def alert_listing(where: str) -> table.Panel:
    labels = ("severity", "kind", "node", "gpu", "user", "pid", "job_id")
    description = "What fires now, silenced or not. `gpuroom alerts` says what to do about each."
    panel = listing("Alerts", description, labels, [Column("", queries.alerts(where), "none")])
    colours = {word: model.ValueMappingResult(color=colour) for word, colour in _SEVERITY_COLOURS.items()}
    style(panel, "Severity", mappings=[model.ValueMap(colours)], **_COLOURED)
    return sorted_by(panel, "Severity", descending=False)


def process_listing(where: str) -> table.Panel:
    labels = ("node", "gpu", "user", "pid", "name", "slurm_job", "namespace", "pod")
    column = Column("Memory", f"topk(200, {queries.per_process(where)})", "bytes")
    return sorted_by(listing("Processes", "The 200 largest.", labels, [column], "Program"), "Memory")


def style(panel: table.Panel | timeseries.Panel, field: str, **properties: object) -> None:
    """An underscore in a property's name stands for a dot."""
    values = [model.DynamicConfigValue(name.replace("_", "."), value) for name, value in properties.items()]
    panel.override_by_name(field, values)


def _target(position: int, query: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id(_ref(position)).datasource(SOURCE).expr(query)


def _ref(position: int) -> str:
    return chr(ord("A") + position)


def _thresholds(steps: Steps) -> dashboard.ThresholdsConfig:
    listed = [model.Threshold(value, colour) for colour, value in steps]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(listed)
