"""Outcomes of jobs that ended while the server was unreachable. The user's next `run` or `why` sends them."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from gpuroom.backends.api_client import is_outage
from gpuroom_agent.private_files import make_private_folder, write_private
from gpuroom_core.errors import GpuroomError
from gpuroom_core.units import DAY_S
from gpuroom_core.wire.api import Outcome

_KEPT_S = 7 * DAY_S


class UnsentOutcome(msgspec.Struct):
    url: str  # the secret is sent to no other server
    claim_id: str
    secret: str | None
    ended_at: float
    outcome: Outcome


class UnsentOutcomes:
    def __init__(self, data_folder: Path) -> None:
        self._folder = data_folder / "unsent"

    def add(self, unsent: UnsentOutcome) -> None:
        make_private_folder(make_private_folder(self._folder.parent) / self._folder.name)
        write_private(self._folder / f"{unsent.ended_at:.6f}.json", msgspec.json.encode(unsent))

    def send_all(self, url: str, send: Callable[[UnsentOutcome], None]) -> None:
        """Stops at the first outage. An outcome that the server refuses is dropped, as it would be refused again."""
        for path in sorted(self._folder.glob("*.json")):
            with contextlib.suppress(OSError, msgspec.DecodeError):
                unsent = msgspec.json.decode(path.read_bytes(), type=UnsentOutcome)
                unsent.outcome.ended_seconds_ago = max(0.0, time.time() - unsent.ended_at)
                try:
                    if unsent.url == url:
                        send(unsent)
                    elif unsent.outcome.ended_seconds_ago < _KEPT_S:
                        continue
                except GpuroomError as error:
                    if is_outage(error) or error.code == "rate_limited":
                        return
                path.unlink()
