"""The user's own copy of outcomes that missed the server, for nodes whose agent cannot deliver them."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from gpuroom.backends.api_client import ApiClient, is_outage
from gpuroom_agent.ledger.outcome_files import OUTCOME_KEPT_S, UnsentOutcome
from gpuroom_agent.private_files import make_private_folder, write_private
from gpuroom_core.errors import GpuroomError, RequestError
from gpuroom_core.wire.api import EndedRun


def send_ended_run(client: ApiClient, run: EndedRun) -> None:
    """The first route needs no token, and 512f7a3 has it. The second is for a claim that the server never knew."""
    try:
        client.call("POST", f"claims/{run.claim_id}/outcome", type(None), body=run.outcome, token=run.secret)
    except RequestError as error:
        if error.status != 404:
            raise
        client.call("POST", "runs", type(None), body=run)


class UnsentOutcomes:
    def __init__(self, data_folder: Path) -> None:
        self._folder = data_folder / "unsent"

    def add(self, unsent: UnsentOutcome) -> None:
        make_private_folder(make_private_folder(self._folder.parent) / self._folder.name)
        write_private(self._folder / f"{unsent.ended_at:.6f}-{unsent.claim_id}.json", msgspec.json.encode(unsent))

    def send_all(self, url: str, send: Callable[[EndedRun], None], now: float) -> Iterator[str]:
        """Yields the claim id of each outcome that is done with. Stops at the first outage.

        An outcome that the server refuses is dropped, as it would be refused again. A secret goes to no other server.
        """
        yield from self.drop_expired(now)
        for path, unsent in self._oldest_first():
            if unsent.url != url:
                continue
            try:
                send(unsent.as_request(now))
            except GpuroomError as error:
                if is_outage(error) or error.code == "rate_limited":
                    return
            yield _drop(path, unsent)

    def drop_expired(self, now: float) -> Iterator[str]:
        """Yields their claim ids."""
        for path, unsent in self._oldest_first():
            if now - unsent.ended_at < OUTCOME_KEPT_S:
                return
            yield _drop(path, unsent)

    def _oldest_first(self) -> Iterator[tuple[Path, UnsentOutcome]]:
        for path in sorted(self._folder.glob("*.json")):
            try:
                yield path, msgspec.json.decode(path.read_bytes(), type=UnsentOutcome)
            except (OSError, msgspec.DecodeError):
                continue


def _drop(path: Path, unsent: UnsentOutcome) -> str:
    with contextlib.suppress(OSError):
        path.unlink()
    return unsent.claim_id
