"""Ask a server for only the rows and the alerts that `gpuroom top` shows."""

from msgspec import structs

from gpuroom.backends.api_client import ApiClient
from gpuroom.backends.top_answer import TopAnswer, important_alerts
from gpuroom_core.errors import RequestError
from gpuroom_core.wire import alert_api
from gpuroom_core.wire.compatibility import TOP_ROWS
from gpuroom_core.wire.top_api import MAX_TOP_ROWS, TopPage, TopQuery

MAX_SHOWN_ALERTS = 3


def ask_for_rows(client: ApiClient, query: TopQuery) -> TopAnswer | None:
    """None if the server cannot give these rows in one answer."""
    if TOP_ROWS not in client.features():
        client.forget_features()  # The server may be upgraded while `top` runs.
        return None
    span = {"offset": query.offset, "limit": min(query.limit or MAX_TOP_ROWS, MAX_TOP_ROWS)}
    try:
        page = client.call("GET", "top", TopPage, query=structs.asdict(query.selection) | span)
    except RequestError as error:
        if error.status != 404 or error.code:
            raise
        client.forget_features()  # An older server has taken over the address.
        return None
    of_node = {"node": query.selection.node}
    if query.limit is None:
        if page.next_offset is not None:
            return None  # Sorted pages from different moments would repeat some rows and miss others.
        return TopAnswer(query, page, important_alerts(list(client.pages("alerts", alert_api.Alerts, of_node))))
    # One more than is shown tells whether there are more.
    listed = client.call("GET", "alerts", alert_api.Alerts, query=of_node | {"limit": MAX_SHOWN_ALERTS + 1})
    alerts = important_alerts(listed.alerts)
    return TopAnswer(query, page, alerts[:MAX_SHOWN_ALERTS], has_more_alerts=len(alerts) > MAX_SHOWN_ALERTS)
