"""Renew a claim while its job runs. A failure here must never affect the job."""

import threading
from collections.abc import Callable

from gpuroom.launch.selection import Selection
from gpuroom.terminal.messages import print_stderr
from gpuroom_core.errors import GpuroomError
from gpuroom_core.placement.claims import RENEWALS_PER_TTL, RUN_TTL_S
from gpuroom_core.wire import api

_RENEW_AFTER_S = RUN_TTL_S / RENEWALS_PER_TTL  # unless the server says otherwise
_RETRY_EVERY_S = 2.0


class ClaimRenewer:
    def __init__(
        self,
        selection: Selection,
        on_renewal: Callable[[api.Grant], None] | None = None,
    ) -> None:
        self._selection, self._on_renewal = selection, on_renewal
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="gpuroom claim", daemon=True)
        self._thread.start()

    def finish(self, outcome: api.Outcome | None = None) -> None:
        self._stop.set()
        self._thread.join(3)
        # If a renewal hangs on the server, a release would hang too.
        self._selection.release(outcome, server_hangs=self._thread.is_alive())

    def _run(self) -> None:
        failing, pause_s = False, _RENEW_AFTER_S
        while not self._stop.wait(_RETRY_EVERY_S if failing else pause_s):
            try:
                grant = self._selection.backend.renew(self._selection.claim_id or "")
            except GpuroomError as error:
                if not failing:
                    print_stderr(f"warning: the claim cannot be renewed, but the job goes on. {error}")
                failing = True
                continue
            failing, pause_s = False, grant.ask_again_seconds or _RENEW_AFTER_S
            if self._on_renewal:
                self._on_renewal(grant)
