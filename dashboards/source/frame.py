"""The parts of a dashboard other than its panels: title, pickers and links."""

from collections.abc import Sequence

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models import table

from .panels import SOURCE, Panel


def make_dashboard(
    name: str,
    description: str,
    pickers: Sequence[dashboard.QueryVariable],
    panels: Sequence[Panel],
) -> dashboard.Dashboard:
    siblings = dashboard.DashboardLink("gpuroom").type(model.DashboardLinkType.DASHBOARDS).tags(["gpuroom"])
    builder = (
        dashboard.Dashboard(f"gpuroom: {name}")
        .uid(f"gpuroom-{name}")
        .description(description)
        .tags(["gpuroom"])
        .time("now-3h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(siblings.keep_time(True).include_vars(True))
        .variables([dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"), *pickers])
    )
    for number, panel in enumerate(panels, 1):
        builder.with_panel(panel.id(number))
    _drop_stray_defaults(builder.build())
    return builder


def _drop_stray_defaults(built: model.Dashboard) -> None:
    """The SDK fills these in, but Grafana's current schema does not have them."""
    for variable in built.templating.list_val or ():
        variable.auto = variable.auto_min = variable.auto_count = None
    for panel in built.panels or ():
        if isinstance(panel, model.Panel) and isinstance(panel.options, table.Options):
            panel.options.footer = None


def one_of(label: str, heading: str, selector: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(heading)
        .datasource(SOURCE)
        .query(f"label_values({selector}, {label})")
        # A backtick would end the raw string that `picked` puts the name in. Such names show under All.
        .regex("/^([^`]*)$/")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
    )


def any_of(label: str, heading: str, selector: str) -> dashboard.QueryVariable:
    """All is `.*`, which keeps queries short on a large cluster and also matches series without the label."""
    everything = model.VariableOption(text=["All"], value=["$__all"])
    return one_of(label, heading, selector).multi(True).include_all(True).all_value(".*").current(everything)
