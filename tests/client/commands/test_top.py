import fcntl
import os
import pty
import re
import select
import signal
import struct
import termios
import time

import pytest

from support.fakenvml import Gpu, Proc
from support.programs import eventually
from support.story import START, card, job

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Terminal:
    """`gpuroom top` on 80 columns and 24 rows."""

    def __init__(self, lab):
        self._keys, self.device = pty.openpty()
        fcntl.ioctl(self.device, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        self.modes_before, self.output = termios.tcgetattr(self.device), b""
        env = {"TERM": "xterm", "NO_COLOR": "1", "COLUMNS": None, "LINES": None}
        self.process = lab.start("top", env=env, stdin=self.device, stdout=self.device, stderr=self.device)

    def press(self, keys):
        os.write(self._keys, keys)

    def read(self):
        while select.select([self._keys], [], [], 0)[0]:
            self.output += os.read(self._keys, 65536)
        return self.output

    def screen_with(self, words):
        def whole_screen():
            frames = self.read().decode(errors="replace").split("\x1b[H")
            last = next((_ESCAPES.sub("", frame) for frame in reversed(frames) if "· free" in frame), "")
            return words in last and last.split("\r\n")

        return eventually(whole_screen)

    def close(self):
        os.close(self._keys)
        os.close(self.device)


@pytest.fixture
def story(tell, lab):
    """It starts ten minutes ago, since `top` draws the last minutes by the real clock."""
    story = tell()
    story.now = time.time() - 600
    lab.env["GPUROOM_URL"] = story.settings.own_url
    return story


@pytest.fixture
def watch(lab):
    terminals = []
    yield lambda: terminals.append(Terminal(lab)) or terminals[-1]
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
    assert re.search(r"^  0 █{6}·{18} +20.0/80.0 +[\d.]+ +76% ▂+██?▂[▂ ]* worker$", result.stdout, re.MULTILINE)
    assert "\x1b" not in result.stdout
    assert "other" not in result.stdout


def test_an_unknown_node_is_an_error(story, lab):
    result = lab.run("top", "--node", "nowhere")

    assert result.returncode == 1
    assert "No node is called 'nowhere'" in result.stderr


def test_with_no_server_it_reads_this_machines_driver(lab, watch):
    pid = lab.job().pid
    lab.driver.set([Gpu(16384, [Proc(pid, 4096)])])
    terminal = watch()
    terminal.screen_with("4.0/16.0")

    lab.driver.set([Gpu(16384, [Proc(pid, 12288)])])

    assert terminal.screen_with("12.0/16.0")[1].startswith("warning: No answer from")
    terminal.press(b"q")
    eventually(lambda: terminal.read() and terminal.process.poll() is not None)
    assert terminal.process.returncode == 0


def test_a_tall_cluster_scrolls_within_80_by_24_and_names_stay_text(story, watch):
    for number in range(9):
        story.add(f"node{number}", *[card()] * 8)
    name = "[red]\x1b[2J\nx"
    story.add("z", card(81920, always(1, 1024, user=name, command=name + "y" * 200)))
    terminal = watch()

    first = terminal.screen_with("1-21 of 83")
    terminal.press(b"\x1b[6~j")
    terminal.screen_with("23-43 of 83")
    terminal.press(b"p")
    terminal.screen_with("of 84")
    terminal.press(b"G")
    last = terminal.screen_with("64-84 of 84")

    assert first[2].startswith("node0  A100")
    assert last[-2].count("[red]\\x1b[2J\\nx") == 2
    assert {len(line) for line in first + last} == {80}
    assert len(first) == len(last) == 24


def test_a_down_node_and_an_unreachable_server_are_shown_as_text(story, lab, watch):
    lab.env["LD_LIBRARY_PATH"] = None  # so that there is no driver to fall back on
    story.add("quiet", card(81920, always(1, 1024)))
    story.now += 60
    terminal = watch()

    screen = terminal.screen_with("1 node down")
    assert re.match(r"  0 \?+ +-/80.0 +- +- .* stale", next(line for line in screen if line.startswith("  0")))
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
    final_output = terminal.read().rpartition(b"free")[2]
    assert b"\x1b[?25h" in final_output  # the cursor is visible again
    assert b"\x1b[?1049l" in final_output  # the shell's screen is restored
