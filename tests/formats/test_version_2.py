"""v2/ holds a simulated database of format 2, and the first format of unsent outcomes. Its files never change."""

import gzip
import shutil
from pathlib import Path

from gpuroom.backends.unsent_outcomes import UnsentOutcomes
from support.story import START

SAMPLES = Path(__file__).with_name("v2")


def test_the_database(tell, tmp_path):
    (tmp_path / "v2.db").write_bytes(gzip.decompress((SAMPLES / "gpuroom.db.gz").read_bytes()))
    story = tell(str(tmp_path / "v2.db"), now=START + 30)

    (process,) = story.get("processes?state=ended")["processes"]
    why = story.get(f"processes/{process['id']}/why")

    assert (why["verdict"], why["location"]["line"], why["holders"][0]["name"]) == ("leak", 2, "losses")
    assert len(why["allocator"]["last_minute"]["allocated"]) > 100


def test_an_unsent_outcome(tmp_path):
    sent = []
    unsent = UnsentOutcomes(Path(shutil.copytree(SAMPLES, tmp_path / "v2")))

    assert list(unsent.send_all("http://127.0.0.1:9478", sent.append, START + 60)) == ["claim"]

    assert [(each.claim_id, each.secret, each.outcome.facts.oom.holders[0].name) for each in sent] == [
        ("claim", "secret", "losses")
    ]
