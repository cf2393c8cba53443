import re

import pytest

from gpuroom.terminal.gpu_words import room_gibibytes
from gpuroom_core.units import GIB, MIB, TIB, parse_bytes
from support.story import card, job

SCRIPT = "/home/ana/miniconda3/envs/speech/bin/python3.11 -u /home/ana/asr/train.py --lr 1"


@pytest.fixture
def story(tell, lab):
    story = tell()
    lab.env["GPUROOM_URL"] = story.settings.own_url
    return story


def test_a_silent_node_says_for_how_long_by_the_servers_clock_and_has_no_figure_or_countdown(story, lab):
    story.add("n", card(24576, job(1, lambda at: 8000 + 10 * at)))
    story.run(900, step_s=5)
    assert "[full in" in lab.run("status").stdout
    story.now += 360

    heading, gpu, after = lab.run("status").stdout.splitlines()[:3]

    assert heading.startswith("n  simulated  down: silent for 6 min, last seen 2027-")
    assert (re.search(r"\?+ +-/24.0 GiB +room +- util +-$", gpu) is not None, after) == (True, "")


def test_the_room_that_status_and_top_show_can_be_asked_for(story, lab):
    story.add("n", card(10240, job(1, 9000)))  # 984 MiB of room, which is 0.96 GiB

    assert "room   0.9 " in lab.run("status").stdout
    assert re.search(r"room 984 MiB.*8.8/10.0   0.9 ", lab.run("top").stdout, re.DOTALL)
    assert [story.call("GET", f"advice?mem={size}").status for size in ("0.9G", "984M", "1G")] == [200, 200, 409]


@pytest.mark.parametrize("room_bytes", [103 * MIB, GIB - 1, GIB, 40 * GIB - 1, int(39.2 * GIB), 2 * TIB - 1])
def test_room_is_never_rounded_up(room_bytes):
    assert 0 <= room_bytes - parse_bytes(f"{room_gibibytes(room_bytes)}G") <= GIB / 10


def test_a_command_is_shortened_only_where_it_would_hide_the_script(story, lab):
    kernel = job(3, 1000, command="python -m ipykernel_launcher -f k.json", notebook="plots.ipynb")
    story.add("n", card(81920, job(1, 3000, command=SCRIPT), job(2, 2000), kernel))

    def commands(**env):
        return [line[38:] for line in lab.run("status", env=env).stdout.splitlines()[2:5]]

    assert commands() == [SCRIPT, "python train.py", "plots.ipynb"]
    narrow = commands(FORCE_COLOR="1", TERM="dumb", COLUMNS="80")
    assert narrow == ["train.py --lr 1", "python train.py", "plots.ipynb"]
