"""An agent that ends without warning loses only the usage since its last report."""

import threading
from pathlib import Path

import msgspec
import pytest

from gpuroom_agent import saved_state
from gpuroom_agent.daemon import Agent, AgentSettings
from gpuroom_agent.saved_totals import TotalsFile
from gpuroom_agent.sources.simulation.source import SimulatedSource
from gpuroom_agent.spool import Spool
from gpuroom_core.units import HOUR_S, MIB
from support.story import START, card, job

# The job is old enough to be reported only once a minute, and the last such report is long past.
KILLED_AT_S = 893


class Killed(Exception):
    pass


class KilledSource(SimulatedSource):
    def __init__(self, gpus, from_s, until_s):
        self._at, self._until = START + from_s, START + until_s
        super().__init__("node", gpus, START, lambda: self._at)

    def poll(self, timeout_s):
        self._at += 1
        if self._at > self._until:
            raise Killed
        return super().poll(timeout_s)


def run_until_killed(folder, from_s, until_s):
    def unreachable(batch):
        raise OSError("no server")

    gpus = [card(10000, job(1, 1000, end=KILLED_AT_S + 1, slurm_job="7", slurm_account="speech"))]
    with pytest.raises(Killed):
        Agent(AgentSettings("node", folder), unreachable, KilledSource(gpus, from_s, until_s)).run(threading.Event())


def counted_s(story, folder):
    """By user and by job, once the server has got the spool."""
    story.now += 1000
    assert story.post(*Spool(next(folder.glob("*/spool"))).oldest(200, 8 * MIB).values()).status == 200
    return [[line["gpu_hours"] * HOUR_S for line in story.get(f"usage?by={by}")["usage"]] for by in ("user", "job")]


@pytest.mark.parametrize("reboots", [False, True])
def test_the_usage_of_a_user_and_of_a_slurm_job_survives_and_counts_once(story, tmp_path, monkeypatch, reboots):
    folder = tmp_path / "agent"
    run_until_killed(folder, 0, KILLED_AT_S)
    if reboots:
        monkeypatch.setattr(saved_state, "boot_id", lambda: "another boot")
    run_until_killed(folder, 900, 900)  # before its first report
    run_until_killed(folder, 910, 930)

    assert counted_s(story, folder) == [[pytest.approx(KILLED_AT_S - 2.5, abs=2.5)]] * 2


def test_totals_from_before_a_downgrade_do_not_replace_the_newer_state(tmp_path):
    run_until_killed(tmp_path, 0, 30)
    (path,) = tmp_path.glob("*/state.msgpack")
    state = msgspec.msgpack.decode(path.read_bytes())
    del state["instance"], state["tracker"]["jobs"]
    path.write_bytes(msgspec.msgpack.encode(state))

    totals = TotalsFile(path.parent).load()

    assert (list(totals.jobs.tracks), saved_state.load_state(path, "node", totals).tracker.jobs.tracks) == (["7"], {})


def test_a_damaged_file_of_totals_is_named_and_does_not_stop_the_agent(tmp_path, caplog):
    run_until_killed(tmp_path, 0, 10)
    (path,) = tmp_path.glob("*/totals1.msgpack")
    path.write_bytes(path.read_bytes()[:20])

    run_until_killed(tmp_path, 20, 30)

    assert f"Cannot read {path}" in caplog.text
    assert TotalsFile(path.parent).load().unreported.usage[0].user == "trainer"


def test_totals_of_format_1_keep_opening():
    totals = TotalsFile(Path(__file__).parents[1] / "formats/totals_v1").load()
    assert (totals.unreported.usage[0].gpu_s, totals.jobs.tracks["7"].record.hours[0].gpu_s) == (25, 25)
