"""Renew a claim while its job runs. A failure here must never affect the job."""

import contextlib
import threading
import time
from collections.abc import Callable

from gpuroom.backends.api_client import is_outage
from gpuroom.launch.selection import Selection
from gpuroom.launch.threads import start_thread
from gpuroom.terminal.messages import print_stderr
from gpuroom_agent.ledger.folder import FolderError
from gpuroom_core.errors import GpuroomError
from gpuroom_core.placement.claims import RENEWALS_PER_TTL, RUN_TTL_S
from gpuroom_core.wire import api

_RENEW_EVERY_S = RUN_TTL_S / RENEWALS_PER_TTL  # A server can ask for less, but the file is always renewed this often.
_RETRY_EVERY_S = 2.0
_RETRY_REFUSAL_S = 30.0


class ClaimRenewer:
    def __init__(
        self, selection: Selection, on_renewal: Callable[[api.Grant], None] | None = None, job_pid: int | None = None
    ) -> None:
        self._selection, self._on_renewal, self._has_warned = selection, on_renewal, False
        if job_pid:
            with contextlib.suppress(FolderError):
                selection.own.note_job(job_pid)
        self._stop = threading.Event()
        start_thread("gpuroom claim", self._run)

    def finish(self, outcome: api.Outcome | None = None) -> None:
        self._stop.set()
        self._selection.release(outcome)

    def _run(self) -> None:
        ask_at = time.monotonic() + (_RENEW_EVERY_S if self._selection.own.server_url else _RETRY_EVERY_S)
        while not self._stop.wait(min(_RENEW_EVERY_S, ask_at - time.monotonic())):
            # If the write fails, the lock on the previous file still holds the claim.
            with contextlib.suppress(FolderError):
                self._selection.own.renew_file()
            if time.monotonic() >= ask_at:
                ask_at = self._renew_on_server() + time.monotonic()

    def _renew_on_server(self) -> float:
        """Returns the seconds until the next try."""
        own = self._selection.own
        try:
            grant = self._selection.server_claims.renew(own)
        except GpuroomError as error:
            return self._after_failure(error)
        self._has_warned = False
        if self._on_renewal:
            self._on_renewal(grant)
        return grant.ask_again_seconds or _RENEW_EVERY_S

    def _after_failure(self, error: GpuroomError) -> float:
        own = self._selection.own
        if self._stop.is_set():
            return 0
        if error.code == "claim_released":
            print_stderr("warning: the claim has been released on the server. The job goes on, but has no claim.")
            own.remove_file()
            self._stop.set()
        elif own.server_url and not self._has_warned:
            self._has_warned = True
            print_stderr(
                f"warning: the server cannot renew the claim, but the job goes on, and keeps its room. {error}"
            )
        return _RETRY_REFUSAL_S if not is_outage(error) else _RETRY_EVERY_S if own.server_url else _RENEW_EVERY_S
