"""Files that a newer release has left are neither misread nor destroyed."""

import json

import msgspec
import pytest

from gpuroom_agent.saved_state import load_state, save_state
from gpuroom_agent.spool import Spool
from gpuroom_core.units import KIB, MIB
from gpuroom_core.wire.report import Report


def test_a_newer_state_file_is_renamed_and_kept(tmp_path):
    path = tmp_path / "state.msgpack"
    save_state(path, load_state(path, "node"))
    written = msgspec.msgpack.decode(path.read_bytes())
    path.write_bytes(newer := msgspec.msgpack.encode(written | {"version": written["version"] + 1}))

    save_state(path, state := load_state(path, "node"))

    assert state.agent != written["agent"]
    assert (tmp_path / "state.msgpack.v2").read_bytes() == newer


@pytest.mark.parametrize("limit_bytes", [MIB, 4 * KIB], ids=["read", "full"])
@pytest.mark.parametrize("change", [{}, {"reports": "another shape"}])
def test_a_newer_report_stays_in_the_spool_unsent(tmp_path, limit_bytes, change):
    Spool(tmp_path).put(Report("node", "agent", "instance", 1, 1000.0))
    (path,) = tmp_path.iterdir()
    path.write_text(newer := json.dumps(json.loads(path.read_text()) | {"version": 2} | change))

    spool = Spool(tmp_path, limit_bytes)
    spool.put(Report("node", "agent", "instance", 2, 1005.0))

    assert [report.sequence for report in spool.oldest(10, MIB).values()] == [2]
    assert (len(spool), path.read_text()) == (1, newer)
