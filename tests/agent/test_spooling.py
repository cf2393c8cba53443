import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuroom.backends.http_client import Unreachable
from gpuroom_agent.report_sender import ReportSender
from gpuroom_agent.spool import Spool
from gpuroom_core.errors import RequestError
from gpuroom_core.units import KIB, MIB
from gpuroom_core.wire.report import Reading, Receipt, Report


def report(sequence):
    return Report("node", "agent", "instance", sequence, 1000.0 + sequence, reading=Reading([]))


class SenderWithServer:
    """A ReportSender with a fake server, which can be unreachable, have a clock that is ahead, or refuse reports."""

    def __init__(self, folder):
        self.unreachable, self.refused, self.ahead_s, self.received = False, set(), 0, []
        self.spool = Spool(folder)
        self.sender = ReportSender(self._receive, self.spool, lambda: 5000.0, None)

    def _receive(self, batch):
        if self.unreachable:
            raise Unreachable("away")
        if self.refused.intersection(report.sequence for report in batch.reports):
            raise RequestError(422, "bad report")
        self.received += batch.reports
        return Receipt(5000.0 + self.ahead_s)

    def send_all(self):
        while self.sender.deliver_next():
            pass
        return [report.sequence for report in self.received]


def test_after_an_outage_the_current_report_goes_first_and_the_backlog_has_no_readings(tmp_path):
    setup = SenderWithServer(tmp_path)
    setup.unreachable = True
    for sequence in range(1, 251):
        setup.sender.post(report(sequence))
    with pytest.raises(Unreachable):
        setup.send_all()
    setup.unreachable = False

    assert setup.send_all() == [250, *range(1, 250)]
    assert [report.sequence for report in setup.received if report.reading] == [250]
    assert list(tmp_path.iterdir()) == []


def test_one_bad_report_blocks_no_other(tmp_path):
    setup = SenderWithServer(tmp_path)
    setup.refused = {3, 6}
    for sequence in range(1, 7):
        setup.sender.post(report(sequence))
    assert (setup.send_all(), setup.spool.dropped) == ([1, 2, 4, 5], 2)


def test_the_clock_offset_is_measured_first_and_ignores_jitter(tmp_path):
    setup = SenderWithServer(tmp_path)
    for sequence, setup.ahead_s in enumerate([3600.2, 3600.7, 3599.4, 60, 60]):
        setup.sender.post(report(sequence))
        setup.send_all()
    assert [report.clock_offset_s for report in setup.received] == [3600, 3600, 3600, 3600, 60]


def test_a_full_spool_drops_its_oldest_and_counts_them(tmp_path):
    spool = Spool(tmp_path, 12 * KIB)
    for sequence in range(1, 6):
        spool.put(report(sequence))
    reopened = Spool(tmp_path, 12 * KIB)
    assert (spool.dropped, [report.sequence for report in reopened.oldest(10, MIB).values()]) == (2, [3, 4, 5])


def test_reports_are_still_sent_when_the_spool_cannot_be_written(tmp_path):
    setup = SenderWithServer(tmp_path / "spool")
    shutil.rmtree(tmp_path / "spool")
    setup.sender.post(report(1))
    setup.sender.post(report(2))
    assert (setup.send_all(), setup.spool.dropped) == ([2], 1)


@given(st.integers(0, 150), st.integers(0, 20), st.binary(max_size=8))
def test_a_damaged_file_does_not_affect_the_other_files(tmp_path_factory, at, lost, noise):
    folder = tmp_path_factory.mktemp("spool")
    spool = Spool(folder)
    for sequence in (1, 2, 3):
        spool.put(report(sequence))
    damaged = sorted(folder.iterdir())[1]
    whole = damaged.read_bytes()
    damaged.write_bytes(whole[:at] + noise + whole[at + lost :])

    reopened = Spool(folder)
    found = reopened.oldest(10, MIB)
    assert (found[1].sequence, found[3].sequence, len(found) + reopened.dropped) == (1, 3, 3)
