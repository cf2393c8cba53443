import fcntl
import os
import pty
import re
import select
import signal
import struct
import termios

import pytest

from gpuroom_agent.processes.accounts import my_name
from support.fakenvml import Gpu, Proc
from support.programs import eventually
from support.story import START, card, job

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Terminal:
    """`gpuroom top` on 80 columns and 24 rows."""

    def __init__(self, lab, *flags):
        self._keys, self.device = pty.openpty()
        fcntl.ioctl(self.device, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        self.modes_before, self.output = termios.tcgetattr(self.device), b""
        env = {"TERM": "xterm", "NO_COLOR": "1", "COLUMNS": None, "LINES": None}
        self.process = lab.start("top", *flags, env=env, stdin=self.device, stdout=self.device, stderr=self.device)

    def press(self, keys):
        os.write(self._keys, keys)

    def read(self):
        while select.select([self._keys], [], [], 0)[0]:
            self.output += os.read(self._keys, 65536)
        return self.output

    def screen_with(self, words):
        def whole_screen():
            frames = self.read().decode(errors="replace").split("\x1b[H")
            plain = (_ESCAPES.sub("", frame) for frame in reversed(frames))
            last = next((frame for frame in plain if re.search(r"\nq quit.{74}", frame)), "")
            return words in last and last.split("\r\n")

        return eventually(whole_screen)

    def close(self):
        os.close(self._keys)
        os.close(self.device)


@pytest.fixture
def story(tell, lab):
    """Its clock is far from this machine's, so every age and chart must go by the server's."""
    story = tell()
    lab.env["GPUROOM_URL"] = story.settings.own_url
    return story


@pytest.fixture
def watch(lab):
    terminals = []
    yield lambda *flags: terminals.append(Terminal(lab, *flags)) or terminals[-1]
    for terminal in terminals:
        terminal.close()


def always(pid, mib, **more):
    return job(pid, mib, start=-START, **more)


def test_a_pipe_gets_one_plain_screen_whose_sparkline_keeps_a_one_second_peak(story, lab):
    spike_at = story.now + 480 - START
    spiking = always(1, lambda at: 81000 if abs(at - spike_at) < 0.5 else 20480, user="worker")
    story.add("n", card(81920, spiking), card())
    story.add("other", card())
    story.run(600)

    result = lab.run("top", "--node", "n")

    assert result.returncode == 0
    assert "simulated  2 GPUs" in result.stdout
    assert re.search(r"^  0 █{5}·{15} +20.0/80.0 +[\d.]+ +76% 66°C  192W ▂+██?▂+ worker$", result.stdout, re.MULTILINE)
    assert re.search(r"^ +1 worker +20.0 +[\d.]+ 10m00s +train.py$", result.stdout, re.MULTILINE)
    assert "\x1b" not in result.stdout
    assert "other" not in result.stdout


def test_an_unknown_node_is_an_error(story, lab):
    result = lab.run("top", "--node", "nowhere")

    assert result.returncode == 1
    assert "No node is called 'nowhere'" in result.stderr


def test_with_no_server_it_reads_this_machines_driver(lab, watch):
    pid = lab.job().pid
    lab.driver.set([Gpu(8192), Gpu(16384, [Proc(pid, 4096)])])
    terminal = watch()
    terminal.screen_with("4.0/16.0")

    lab.driver.set([Gpu(8192), Gpu(16384, [Proc(pid, 12288)])])

    assert terminal.screen_with("12.0/16.0")[1].startswith("warning: No answer from")
    terminal.press(b"s")
    by_memory = terminal.screen_with("sort: memory")
    assert [line.split()[0] for line in by_memory[4:7]] == ["1", str(pid), "0"]
    terminal.press(b"q")
    eventually(lambda: terminal.read() and terminal.process.poll() is not None)
    assert terminal.process.returncode == 0


def test_a_tall_cluster_scrolls_within_80_by_24_and_names_stay_text(story, watch):
    for number in range(9):
        story.add(f"node{number}", *[card()] * 8)
    name = "[red]\x1b[2J\nx"
    story.add("z", card(81920, always(1, 1024, user=name, command=name + "y" * 200)))
    terminal = watch("--no-processes")

    first = terminal.screen_with("1-21 of 83")
    terminal.press(b"\x1b[6~j")
    assert terminal.screen_with("22-42 of 83")[2].startswith("node2, continued")
    terminal.press(b"p")
    terminal.screen_with("of 84")
    terminal.press(b"G")
    last = terminal.screen_with("65-84 of 84")

    assert first[2].startswith("node0  A100")
    assert re.match(r" +1 \[red]\\x1b\[2… .* \[red]\\x1b\[2J\\nxy+…$", last[-2])
    assert {len(line) for line in first + last} == {80}
    assert len(first) == len(last) == 24


def test_the_keys_sort_and_filter_rows_that_were_never_on_the_screen(story, watch):
    for number in range(9):
        story.add(f"node{number}", *[card()] * 8)
    story.add("y", card(81920, always(1, 1024, user=my_name()), always(2, 2048)))
    story.add("z", card(81920, always(3, 70000, command="/opt/conda/bin/python -u /work/big.py", local_rank=2)))
    terminal = watch()
    terminal.screen_with("sort: node")

    terminal.press(b"s")
    by_memory = terminal.screen_with("sort: memory")
    terminal.press(b"r")
    least_first = terminal.screen_with("(reversed)")
    terminal.press(b"m")
    mine = terminal.screen_with(f"m only {my_name()}")
    terminal.press(b"?")
    explained = terminal.screen_with("? back")

    assert [line.split()[0] for line in by_memory[3:9]] == ["z", "3", "y", "2", "1", "node0"]
    assert by_memory[4].rstrip().endswith("[rank 2] big.py")
    assert least_first[3].startswith("node0")
    assert [line.split()[0] for line in mine[3:-1] if line.strip()] == ["y", "1"]
    assert (len(explained), [line for line in explained if "…" in line]) == (24, [])


def test_the_flags_choose_the_rows_of_a_pipe(story, lab):
    story.add("a", card(81920, always(1, 1024, user="ana")), card(81920, always(2, 2048, user=my_name())))
    story.add("b", card(81920, always(3, 4096, user="ana")))

    def first_words(*flags):
        return [line.split()[0] for line in lab.run("top", *flags).stdout.splitlines()[3:-1]]

    assert first_words("--user", "ana", "--sort", "room", "--reverse") == ["b", "3", "a", "1"]
    assert first_words("--mine") == ["a", "1", "2"]
    assert "No GPU has a process, a claim or a job of bo." in lab.run("top", "--user", "bo").stdout
    assert "Leave out one of them" in lab.run("top", "--mine", "--user", "ana").stderr


def test_a_down_node_and_an_unreachable_server_are_shown_as_text(story, lab, watch):
    lab.env["LD_LIBRARY_PATH"] = None  # so that there is no driver to fall back on
    story.add("quiet", card(81920, always(1, 1024)))
    story.now += 60
    terminal = watch()

    screen = terminal.screen_with("1 node down")
    assert re.match(
        r"  0 \?+ +-/80.0 +- +- +- +- .* stale for 6\d s", next(line for line in screen if line[:3] == "  0")
    )
    assert any(re.match(r"quiet  down: silent for 6\d s", line) for line in screen)
    story.close()
    try:
        assert "No answer from" in terminal.screen_with("STALE: this is")[1]
    finally:
        story.start()
    eventually(lambda: "STALE" not in terminal.screen_with("quiet")[1])


@pytest.mark.parametrize("way", [b"q", signal.SIGINT, signal.SIGTERM], ids=["q", "Ctrl-C", "SIGTERM"])
def test_quitting_restores_the_terminal(story, watch, way):
    terminal = watch()
    terminal.screen_with("gpuroom invite")
    assert termios.tcgetattr(terminal.device) != terminal.modes_before

    terminal.press(way) if isinstance(way, bytes) else terminal.process.send_signal(way)

    eventually(lambda: terminal.read() and terminal.process.poll() is not None)
    assert terminal.process.returncode == 0
    assert termios.tcgetattr(terminal.device) == terminal.modes_before
    final_output = terminal.read().rpartition(b"q quit")[2]
    assert b"\x1b[?25h" in final_output  # the cursor is visible again
    assert b"\x1b[?1049l" in final_output  # the shell's screen is restored
