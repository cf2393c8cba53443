"""v4/ holds a simulated database of format 4, and the first format of the job list. Its files never change."""

import gzip
import os
from pathlib import Path

from gpuroom_service.settings import AlertRoute
from support.fakenvml import Gpu
from support.job_list import jobs
from support.story import START

SAMPLES = Path(__file__).with_name("v4")


def unpack(sample, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.decompress(sample.read_bytes()))
    return str(path)


def test_the_database(tell, tmp_path, webhook):
    route = AlertRoute("webhook", webhook.url, name="lab")
    story = tell(unpack(SAMPLES / "gpuroom.db.gz", tmp_path / "v4.db"), now=START + 203, routes=(route,))
    story.run(3)

    (job,) = story.get("jobs")["jobs"]
    assert (job["id"], job["state"], job["outcome"], job["process"]["pid"]) == (
        "j4",
        "failed",
        "OOM: a leak at train.py:9",
        7,
    )
    assert [alert["annotations"]["crash"] for alert in webhook.alerts("job_died")] == ["leak"]


def test_an_older_run_is_joined_to_its_process_and_its_node(tell, tmp_path):
    story = tell(unpack(SAMPLES.with_name("v2") / "gpuroom.db.gz", tmp_path / "v2.db"), now=START + 30)
    (process,) = story.get("processes?state=ended")["processes"]

    (job,) = story.get(f"jobs?node={process['node']}")["jobs"]

    assert (job["run_id"], job["process"], job["cause"]) == (process["claim_id"], process, "leak")


def test_the_job_list_of_a_rebooted_machine(lab):
    lab.driver.set([Gpu(24576)])
    unpack(SAMPLES / "jobs.db.gz", lab.folder / "data/jobs" / os.uname().nodename / "jobs.db")
    assert [(job["state"], job["outcome"]) for job in jobs(lab)] == [
        ("failed", "ValueError at train.py:5"),
        ("interrupted", "its end was not seen"),
        ("waiting", "its queue is stopped"),
    ]

    lab.run("queue", "--resume")

    assert "for 7.0 GiB on 1 GPU" in (log := lab.run("logs", "j3").stdout) and "\nkept 2 /\n" in log
