"""A launch that waits while its server goes away. The test moves the clock."""

from types import SimpleNamespace

import pytest

from gpuroom.backends.http_client import Unreachable
from gpuroom.launch import waiting
from gpuroom_core.errors import NoRoom
from gpuroom_core.wire import api


class LeavingServer:
    def __init__(self):
        self.now = 0.0

    def pause(self, seconds):
        self.now += seconds

    def claim(self, request, own):
        if self.now:
            raise Unreachable("No answer from the server.")
        return api.Grant("id", "waiting", api.to_datetime(0), None, [], None, ["No room."])

    def advise(self, request):
        raise Unreachable("No answer from the server.")


@pytest.mark.parametrize(("has_copy", "ending", "warnings"), [(True, Unreachable, 0), (False, NoRoom, 1)])
def test_an_outage_is_reported_by_the_wait_or_by_whoever_takes_over(monkeypatch, capfd, has_copy, ending, warnings):
    server, own = LeavingServer(), SimpleNamespace(folder=None, is_on_this_node=True)
    monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=lambda: server.now))
    monkeypatch.setattr(waiting, "read_server_copies", lambda *_: SimpleNamespace(age_s=1 if has_copy else None))

    with pytest.raises(ending):
        waiting.RoomRequest(own, 60, waiting.Waiter()).claim(server, api.ClaimRequest())

    assert capfd.readouterr().err.count("No answer from") == warnings
