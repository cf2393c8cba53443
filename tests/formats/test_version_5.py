"""v5/ holds a simulated database of format 5, and the first format of Slurm's notes. Its files never change."""

import gzip
import shutil
from pathlib import Path

from gpuroom_agent.schedulers.slurm_notes import SlurmNotes
from gpuroom_core.alerts.finding import Alert, Finding
from gpuroom_core.alerts.view import alert_view
from gpuroom_core.wire.report import JobExit
from support.story import START, card, job

SAMPLES = Path(__file__).with_name("v5")


def open_sample(tell, tmp_path, version, now):
    (tmp_path / "old.db").write_bytes(gzip.decompress((SAMPLES.with_name(version) / "gpuroom.db.gz").read_bytes()))
    return tell(str(tmp_path / "old.db"), now=now)


def test_the_database(tell, tmp_path):
    story = open_sample(tell, tmp_path, "v5", START + 1901)

    task, (group,) = story.get("jobs/6_1"), story.get("usage/report")["groups"]

    assert (task["name"], task["exit_status"], task["cause"], task["utilization"][5]) == ("fit", 1, "leak", 0.76)
    assert (group["usage"]["name"], [count["cause"] for count in group["ooms"]]) == ("physics", ["leak"])
    alerts = story.call("GET", "alerts", headers={"Gpuroom-Version": "test"}).json["alerts"]
    assert [(alert["kind"], alert["job"]) for alert in alerts] == [("idle_allocation", "speech/serve")]


def test_older_history_has_no_utilisation_and_new_history_joins_it(tell, tmp_path):
    story = open_sample(tell, tmp_path, "v4", START + 203)
    (gpu,) = story.get("gpus")["gpus"]

    def history():
        return story.get(f"history?node={gpu['node']}&gpu=0&since=1d")["points"]

    old = history()
    story.now = START + 300
    story.add(gpu["node"], card(gpu["total_bytes"] // 2**20, job(1, 900)))
    story.run(700, step_s=5)

    assert old and {point["utilization_ratio"] for point in old} == {None}
    assert history()[: len(old)] == old
    assert {point["utilization_ratio"] for point in history()[len(old) :]} == {0.76}
    assert story.get("usage/report")["counted_since"] is not None


def test_slurms_notes(tmp_path):
    shutil.copytree(SAMPLES / "slurm-notes", tmp_path / "slurm-notes")

    ended, running = SlurmNotes(None).read().values()

    assert (ended.job.id, ended.exit) == ("6_1", JobExit(None, 15, "TimeLimit"))
    assert (running.job.account, running.gpu_names, running.ended_s) == ("physics", {"0", "1"}, None)


def test_an_older_alert_loses_its_countdown_when_its_figures_are_old():
    found = Finding("leak", "warning", "It has grown. At that rate the GPU is full in about 7 min.", "Save.")
    assert alert_view("n", Alert(found, 0, 0, 0), 600, simulated=False).summary == "Last seen 10 min ago: It has grown."
