"""The server of 512f7a3 knows neither exporters nor AMD cards."""

from contextlib import closing

from support.exporters import Exporter, amd
from support.programs import eventually


def test_it_hands_out_no_amd_card_and_raises_no_alert_for_a_node_without_a_card(lab, released):
    lab.driver.set([])
    server = released.server("serve")
    with closing(Exporter(amd())) as exporter:
        lab.agent("amd1", "--from", exporter.url)
        lab.agent("cpu1")
        eventually(lambda: len(server.get("nodes")["nodes"]) == 2)
        assert server.gpus(1)[0]["room_bytes"] > 0
        assert (server.call("GET", "advice?mem=1G").status, server.get("alerts")["alerts"]) == (409, [])
