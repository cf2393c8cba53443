"""`usage --by account|namespace|job` and `usage --month`."""

import csv
import json
from datetime import date

import pytest

from gpuroom.commands.usage import month_span
from gpuroom_core.errors import GpuroomError
from gpuroom_core.units import DAY_S, GIB, HOUR_S
from gpuroom_core.wire.report import JobExit
from support.scheduled import FINISHED, given, pod, process_of, slurm_job
from support.story import card, job

FIT, LEAK, SERVE = slurm_job(7), slurm_job(8, "=cmd()", "student"), pod("serve")


def play_two_hours(story):
    """Job 7 has two GPUs for 90 minutes and uses one. Job 8 dies after 15 minutes. The pod holds memory and idles."""
    turn = (FIT, 0, 5400, FINISHED)
    leaking = process_of(LEAK, 2, lambda at: 6400 + 20 * at, end=901)
    story.add("a", given(turn, processes=[process_of(FIT, 1, 9216, end=5400)]), given(turn))
    story.add("b", given((LEAK, 0, 901, JobExit(exit_status=1)), processes=[leaking], total_mib=24576))
    story.add("c", given((SERVE,), processes=[process_of(SERVE, 3, 10240, busy=False)]), card(81920, job(4, 1024)))
    story.run(930, step_s=5)
    story.run(2 * HOUR_S - 930, step_s=30)


def hours(story, query):
    names = ("allocated_gpu_hours", "used_gpu_hours", "idle_gpu_hours", "gpu_hours")
    lines = story.get(f"usage?{query}")["usage"]
    return {line["name"]: tuple(line[name] and round(line[name], 1) for name in names) for line in lines}


def test_hours_add_up_by_each_kind_of_group(story):
    play_two_hours(story)

    assert hours(story, "by=account") == {"physics": (3, 1.5, 1.5, 1.5), "=cmd()": (0.3, 0.2, 0, 0.2)}
    assert hours(story, "by=namespace") == {"speech": (2, 0, 2, 2)}
    assert list(hours(story, "by=job")) == ["7", "speech/serve", "8"]
    assert list(hours(story, "by=job&account=physics")) == ["7"]
    assert hours(story, "by=user")["trainer"] == (3, 1.5, 1.5, 3.5)  # The last has a process outside Slurm too.
    assert hours(story, "by=account&since=30m") == {"physics": (1, 0.5, 0.5, 0.5)}


def test_the_report_keeps_ooms_and_waste_after_the_recordings_are_gone(story):
    play_two_hours(story)
    story.nodes.clear()
    story.now += 60 * DAY_S
    story.run(10, step_s=5)
    assert story.get("processes?state=ended")["processes"] == []
    assert story.call("GET", "jobs/7").status == 404

    physics, other = story.get("usage/report?since=61d")["groups"]

    assert [(line["name"], round(line["idle_gpu_hours"], 1)) for line in physics["idle_jobs"]] == [("7", 1.5)]
    assert [(line["peak_bytes"], line["gpu_total_bytes"]) for line in physics["oversized_jobs"]] == [
        (9 * GIB, 80 * GIB)
    ]
    assert (physics["ooms"], other["oversized_jobs"]) == ([], [])
    assert other["ooms"] == [{"cause": "leak", "outcome": "probably OOM: a leak", "jobs": 1}]
    assert story.get("usage/report?since=61d&by=namespace")["groups"][0]["idle_jobs"][0]["name"] == "speech/serve"


def test_a_job_that_died_beside_a_neighbour_is_not_said_to_have_too_large_a_card(tell):
    story, leaking = tell(), process_of(LEAK, 2, lambda at: 2400 + 20 * at, end=901)
    story.add("a", given((LEAK, 0, 901, JobExit(exit_status=1)), processes=[leaking, process_of(FIT, 1, 61440)]))
    story.run(930, step_s=5)

    (group,) = story.get("usage/report?user=student")["groups"]
    assert (len(group["ooms"]), group["oversized_jobs"]) == (1, [])


def test_the_tasks_of_an_array_are_one_job_in_the_report(tell):
    story = tell()
    turns = [(slurm_job(40 + task, slurm_alias=f"39_{task}"), 100 * task, 100 * task + 100) for task in range(9)]
    story.add("a", given(*turns))
    story.run(910, step_s=5)

    (group,) = story.get("usage/report")["groups"]
    assert [(line["name"], round(line["idle_gpu_hours"], 2)) for line in group["idle_jobs"]] == [("39", 0.24)]


def test_the_command_prints_a_months_report_and_safe_csv(tell, lab):
    story = tell()
    play_two_hours(story)
    lab.env |= {"GPUROOM_URL": story.settings.own_url, "COLUMNS": "100"}
    month = "2027-01"

    text = lab.run("usage", "--month", month, "--account", "physics").stdout

    assert "[simulated] Account physics, January 2027\n" in text
    assert "3.0 GPU-hours held, of which 1.5 were used and 1.5 idle (50%)" in text
    assert "Idle: job 7 of trainer left 1.5 of its 3.0 GPU-hours idle." in text
    assert "cmd" not in text
    assert "By cause: probably OOM: a leak (1)." in lab.run("usage", "--month", month).stdout
    rows = list(csv.DictReader(lab.run("usage", "--by", "job", "--csv").stdout.splitlines()))
    assert [(row["job"], row["account"]) for row in rows] == [("7", "physics"), ("speech/serve", ""), ("8", "'=cmd()")]
    assert json.loads(lab.run("usage", "--month", month, "--json").stdout)["by"] == "account"
    assert "matches --account nope" in lab.run("usage", "--month", "--account", "nope").stderr
    assert "leave out --since" in lab.run("usage", "--month", "--since", "1d").stderr


@pytest.mark.parametrize(
    ("text", "span"),
    [
        ("this", ("2027-01-01", None)),
        ("Last", ("2026-12-01", "2027-01-01")),
        *((text, ("2026-11-01", "2026-12-01")) for text in ("2026-11", "11/2026", "Nov 2026", "NOVEMBER", "2026/11")),
        ("jan", ("2027-01-01", None)),
    ],
)
def test_a_month_as_people_type_it(text, span):
    assert month_span(text, date(2027, 1, 15)) == span


@pytest.mark.parametrize("text", ["2026", "11", "2026-11-03", "2026-13", "soon", "", "2027-02"])
def test_what_is_no_past_month_is_refused(text):
    with pytest.raises(GpuroomError, match=r"is not a month|has not begun"):
        month_span(text, date(2027, 1, 15))
