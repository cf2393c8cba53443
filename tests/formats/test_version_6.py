"""v6/ holds a simulated database of format 6, with past alerts, a snooze and an unsent end. Its files never change."""

import gzip
from pathlib import Path

from gpuroom_service.settings import AlertRoute
from support.story import START

SAMPLES = Path(__file__).with_name("v6")


def test_the_database(tell, tmp_path, webhook):
    (tmp_path / "v6.db").write_bytes(gzip.decompress((SAMPLES / "gpuroom.db.gz").read_bytes()))
    story = tell(str(tmp_path / "v6.db"), now=START + 250, routes=(AlertRoute("webhook", webhook.url, "lab"),))
    (firing,), (death,) = story.get("alerts")["alerts"], story.get("alerts/history?kind=job_died")["alerts"]

    story.run(1)

    assert (firing["snoozed_by"], "python (PID 2, user bo) holds 4.4 GiB" in firing["summary"]) == (["ada"], True)
    assert (death["crash"], [message["result"] for message in death["messages"]]) == ("leak", ["sent"])
    # The route has another URL than when the sample was made, so it is also told what fires.
    told = [(alert["labels"]["user"], alert["status"]) for alert in webhook.alerts()]
    assert told == [("gil", "resolved"), ("ada", "firing")]
