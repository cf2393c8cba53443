"""v3/ holds a simulated database of format 3, with a ledger and alerts about claims. Its files never change."""

import gzip
from pathlib import Path

from gpuroom_core.wire.compatibility import VERSION_HEADER
from support.story import START

SAMPLES = Path(__file__).with_name("v3")


def test_the_database(tell, tmp_path):
    (tmp_path / "v3.db").write_bytes(gzip.decompress((SAMPLES / "gpuroom.db.gz").read_bytes()))
    story = tell(str(tmp_path / "v3.db"), now=START + 38)

    alerts = story.call("GET", "alerts", headers={VERSION_HEADER: "1"}).json["alerts"]
    (process,) = story.get("processes?state=ended")["processes"]

    assert {alert["kind"]: len(alert["claim_ids"]) for alert in alerts} == {
        "over_claim": 1,
        "wrong_gpu": 1,
        "overbooked": 2,
    }
    assert sorted(claim["user"] for claim in story.get("claims")["claims"]) == ["ada", "gil", "ivo"]
    assert story.get(f"processes/{process['id']}/why")["cause"] == "claim_taken"
