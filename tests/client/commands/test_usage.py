import csv
import json

import pytest

from gpuroom_core.units import GIB, HOUR_S
from gpuroom_core.wire.report import Reading, Report, UsageHour
from support.story import START, card, job


@pytest.fixture
def story(tell, lab):
    story = tell()
    lab.env |= {"GPUROOM_URL": story.settings.own_url, "TZ": "UTC"}
    return story


def hour(user, hours_ago, gpu_hours, held_gib, idle_gib=0, used_gib=None):
    used_gib = held_gib - idle_gib if used_gib is None else used_gib
    byte_s = (size * GIB * HOUR_S for size in (held_gib, idle_gib, used_gib))
    return UsageHour(int(START) - hours_ago * HOUR_S, user, gpu_hours * HOUR_S, *byte_s)


def report(story, node, *hours):
    sent = Report(node, "agent", node, 1, story.now, 0.0, reading=Reading([]), usage=list(hours))
    assert story.post(sent).status == 200


def rows(output):
    return [line.split() for line in output.splitlines()[3:]]


def test_the_table_adds_up_by_user_by_node_and_within_a_span(story, lab):
    report(story, "a", hour("worker", 2, 4, 100, 25), hour("worker", 50, 2, 60), hour("old", 8 * 24, 9, 9))
    report(story, "b", hour("worker", 2, 1, 40, 25), hour("sleeper", 3, 0.5, 10, 10))

    assert rows(lab.run("usage").stdout) == [
        ["worker", "7.0", "200.0", "150.0", "50.0", "25%"],
        ["sleeper", "0.5", "10.0", "0.0", "10.0", "100%"],
        ["Total", "7.5", "210.0", "150.0", "60.0", "29%"],
    ]
    by_node = lab.run("usage", "--by", "node", "--since", "1d").stdout
    assert [row[:3] for row in rows(by_node)] == [
        ["a", "4.0", "100.0"],
        ["b", "1.5", "50.0"],
        ["Total", "5.5", "150.0"],
    ]
    assert "simulated" not in by_node
    earlier = json.loads(lab.run("usage", "--until", "1d", "--json").stdout)["usage"]
    assert [(line["name"], line["gpu_hours"], line["held_byte_hours"]) for line in earlier] == [("worker", 2, 60 * GIB)]


def test_a_shared_gpu_is_split_by_memory_and_simulated_data_is_labelled_in_every_format(story, lab):
    story.add("n", card(81920, job(1, 30720, user="worker"), job(2, 10240, user="sleeper")))
    story.run(2 * HOUR_S, step_s=30)

    table = lab.run("usage").stdout
    assert table.startswith("[simulated] Usage from 2027-01-08 10:00 to 2027-01-15 10:00 UTC")
    assert [row[:3] for row in rows(table)[:2]] == [["worker", "1.5", "60.0"], ["sleeper", "0.5", "20.0"]]
    assert json.loads(lab.run("usage", "--json").stdout)["simulated"] is True
    assert [line["simulated"] for line in csv.DictReader(lab.run("usage", "--csv").stdout.splitlines())] == ["true"] * 2


def test_a_missing_reading_is_a_dash(story, lab):
    report(story, "a", hour(None, 1, 1, 8, used_gib=0))

    assert rows(lab.run("usage").stdout)[0] == ["(unknown)", "1.0", "8.0", "-", "-", "-"]


def test_names_stay_text_in_a_spreadsheet_and_a_terminal(story, lab):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", 'a,"b";=1', "\t=1", "[bold]x\x1b[2J\ny"]
    report(story, "a", *(hour(name, 1, 9 - rank, 1) for rank, name in enumerate(names)))

    lines = list(csv.DictReader(lab.run("usage", "--csv").stdout.splitlines()))
    cells = ["'=1+1", "'+1", "'-1", "'@SUM(A1)", "' =1", 'a,"b";=1', "\\t=1", "[bold]x\\x1b[2J\\ny"]
    assert [line["user"] for line in lines] == cells
    assert (lines[0]["gpu_hours"], lines[0]["held_byte_hours"]) == ("9.0", str(GIB))
    assert cells[-1] in lab.run("usage").stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--since", "7"], "needs a unit"),
        (["--since", "1d", "--until", "2d"], "must come before"),
        (["--json", "--csv"], "Choose csv or json"),
    ],
)
def test_a_mistake_names_its_fix(story, lab, arguments, words):
    result = lab.run("usage", *arguments)

    assert (result.returncode, result.stdout) == (1, "")
    assert words in result.stderr


def test_until_a_date_includes_that_day_in_the_command_and_not_in_the_api(story, lab):
    # START is 08:00 on 15 January. These are the last hour of the 13th, and the first and last hours of the 14th.
    report(story, "a", hour("before", 33, 1, 1), hour("first", 32, 3, 1), hour("last", 9, 2, 1), hour("next", 8, 1, 1))

    def names(until):
        return [row[0] for row in rows(lab.run("usage", "--since", "2027-01-14", "--until", until).stdout)]

    assert names("2027-01-14") == ["first", "last", "Total"]
    assert "last" not in names("2027-01-14T23:00")
    assert [line["name"] for line in story.get("usage?until=2027-01-14")["usage"]] == ["before"]
    assert "'9999-12-31' is not a time" in lab.run("usage", "--until", "9999-12-31").stderr
