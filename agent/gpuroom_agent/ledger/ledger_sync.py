"""The agent's part: report the claims folder to the server, and copy the server's own claims into the folder."""

import logging
from collections.abc import Callable, Sequence
from itertools import accumulate, islice

import msgspec
from msgspec import structs

from gpuroom_agent.ledger.folder import ClaimsFolder, FolderError
from gpuroom_agent.ledger.node_claims import read_node_claims
from gpuroom_agent.ledger.outcome_files import read_outcomes, remove_outcome
from gpuroom_agent.ledger.server_copies import COPY_SUFFIX, ServerCopy
from gpuroom_core.errors import RequestError
from gpuroom_core.units import MIB, MINUTE_S
from gpuroom_core.wire.api import EndedRun
from gpuroom_core.wire.claim import MAX_CLAIMS_PER_NODE, MAX_WAITING_PER_REPORT, Claim, Ledger, ServerClaims
from gpuroom_core.wire.report import Gpu, Receipt
from gpuroom_core.wire.scrubbing import outcome_without_job_text

log = logging.getLogger(__name__)

# Any user can fill the folder. That must not make a report so large that the server refuses it.
_MAX_LEDGER_BYTES = 2 * MIB
_OUTCOMES_AT_ONCE = 16
_REWRITE_COPY_S = MINUTE_S
_NO_CLAIMS: object = ([], set())


class LedgerSync:
    """An error of the folder is logged, and never stops a report."""

    def __init__(self, folder: ClaimsFolder, name: str, send_run: Callable[[EndedRun], object] | None) -> None:
        """`name` tells this agent's copy from that of another agent on the machine, such as a user's private one."""
        self._folder, self._copy_name, self._send_run = folder, name + COPY_SUFFIX, send_run
        self._gpus: Sequence[Gpu] = ()
        self._reported: object = None
        self._empty_at_ns: int | None = -1
        self._copy: ServerCopy | None = None
        self._sent_ids: set[str] = set()  # of outcomes that this account may not delete
        self._logged: str | None = None

    def take(self, gpus: Sequence[Gpu]) -> Ledger | None:
        """The ledger for a report with this reading. None if it is unknown."""
        self._gpus = gpus
        ledger = self._read()
        self._reported = _essentials(ledger)
        return ledger

    def has_changed(self) -> bool:
        """Whether a claim has begun or ended since the last report."""
        # This is asked every second. While there are no claims, one can begin only with a new file.
        changed_at_ns = self._folder.changed_at_ns()
        if self._reported == _NO_CLAIMS and changed_at_ns == self._empty_at_ns:
            return False
        essentials = _essentials(self._read())
        self._empty_at_ns = changed_at_ns if essentials == _NO_CLAIMS else -1
        return essentials != self._reported

    def after_report(self, receipt: Receipt, *, hide_commands: bool) -> None:
        """Raises GpuroomError if the server has gone away again."""
        try:
            self._send_outcomes(hide_commands=hide_commands)
            if receipt.server_claims:
                self._write_copy(receipt.server_claims, receipt.server_time)
        except FolderError as error:
            self._log_once(error)

    def _read(self) -> Ledger | None:
        if not self._gpus:
            return None
        try:
            found = read_node_claims(self._folder, self._gpus, self._copy_name)
        except FolderError as error:
            self._log_once(error)
            return None
        now = self._folder.clock()
        held = [self._as_reported(claim, now) for claim in found.claims if not claim.waiting][:MAX_CLAIMS_PER_NODE]
        claims = held + [claim for claim in found.claims if claim.waiting][:MAX_WAITING_PER_REPORT]
        sizes_bytes = accumulate(len(msgspec.json.encode(claim)) for claim in claims)
        claims = [claim for claim, so_far in zip(claims, sizes_bytes, strict=True) if so_far <= _MAX_LEDGER_BYTES]
        return Ledger(now, claims, found.ended_ids[:MAX_CLAIMS_PER_NODE])

    def _as_reported(self, claim: Claim, now: float) -> Claim:
        earlier_pids = claim.earlier_pids
        # A file of 512f7a3 names the earlier processes only by ids that the server does not know.
        if claim.earlier_process_ids and not earlier_pids:
            processes = (p for gpu in self._gpus if gpu.device.uuid in claim.held_bytes for p in gpu.processes or ())
            earlier_pids = tuple(p.identity.pid for p in processes if p.age_s > now - claim.created_at)
        expires_at = claim.expires_at if claim.expires_at > now else now + claim.ttl_s
        request = structs.replace(claim.request, uuids=None)  # It is no longer needed, and is most of the claim's size.
        return structs.replace(
            claim, request=request, expires_at=expires_at, earlier_process_ids=(), earlier_pids=earlier_pids
        )

    def _write_copy(self, received: ServerClaims, server_time: float) -> None:
        now, last = self._folder.clock(), self._copy
        is_same = last is not None and not (last.claims or received.claims) and last.drains == received.drains
        if last and is_same and abs(now - last.written_at) < _REWRITE_COPY_S:
            return
        claims = [claim.shifted(now - server_time) for claim in received.claims]
        copy = ServerCopy(claims, received.drains, written_at=now)
        self._folder.write(self._copy_name, copy, 0o644)
        self._copy = copy

    def _send_outcomes(self, *, hide_commands: bool) -> None:
        if self._send_run is None:
            return
        unsent = (each for each in read_outcomes(self._folder) if each.claim_id not in self._sent_ids)
        for run in [each.as_request(self._folder.clock()) for each in islice(unsent, _OUTCOMES_AT_ONCE)]:
            if hide_commands:
                run.outcome = outcome_without_job_text(run.outcome)
            try:
                self._send_run(run)
            except RequestError as error:
                if error.status >= 500 or error.status == 429:
                    raise
                log.warning("Dropped the outcome of a job, because the server refuses it: %s", error)
            self._sent_ids.add(run.claim_id)
            remove_outcome(self._folder, run.claim_id)

    def _log_once(self, error: FolderError) -> None:
        if str(error) != self._logged:
            self._logged = str(error)
            log.warning("%s Until then, launches that use no server and those that do cannot see each other.", error)


def _essentials(ledger: Ledger | None) -> object:
    return ledger and ([(claim.id, claim.held_bytes, claim.reserved) for claim in ledger.claims], set(ledger.ended))
