"""Outcomes that their launch could not give to the server. They are left in the claims folder, for the agent."""

from collections.abc import Iterator

from msgspec import Struct, structs

from gpuroom_agent.ledger.folder import ClaimsFolder
from gpuroom_core.units import DAY_S, KIB
from gpuroom_core.wire.api import EndedRun, Outcome

OUTCOME_KEPT_S = 7 * DAY_S
_SUFFIX = ".outcome1"
_MAX_FILE_BYTES = 512 * KIB


class UnsentOutcome(Struct):
    """Unsent outcome format 1."""

    url: str
    claim_id: str
    secret: str | None
    ended_at: float
    outcome: Outcome
    user: str | None = None

    def as_request(self, now: float) -> EndedRun:
        outcome = structs.replace(self.outcome, ended_seconds_ago=min(OUTCOME_KEPT_S, max(0.0, now - self.ended_at)))
        return EndedRun(self.claim_id, self.secret or "", self.user, outcome)


def leave_outcome(folder: ClaimsFolder, unsent: UnsentOutcome) -> None:
    """Only its owner and root can read it, because it can hold lines of the job's source."""
    folder.write(unsent.claim_id + _SUFFIX, unsent, 0o600)


def remove_outcome(folder: ClaimsFolder, claim_id: str) -> None:
    folder.remove(claim_id + _SUFFIX)


def read_outcomes(folder: ClaimsFolder) -> Iterator[UnsentOutcome]:
    for file in folder.read(_SUFFIX, UnsentOutcome, _MAX_FILE_BYTES):
        if file.name == file.content.claim_id + _SUFFIX:
            yield structs.replace(file.content, user=file.user(file.content.user))
