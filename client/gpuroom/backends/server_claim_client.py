"""Ask a server for a launch's claim, keep the server informed of it, and release it there."""

import contextlib
import os
import threading
from collections.abc import Callable
from typing import Any

from msgspec import structs

from gpuroom.backends.api_client import ApiClient, call_placement, is_outage
from gpuroom.backends.grant_check import enter_grant
from gpuroom.backends.own_claim import OwnClaim
from gpuroom.backends.unsent_outcomes import UnsentOutcomes, send_ended_run
from gpuroom.config.loading import user_data_folder
from gpuroom.config.schema import ConfigFile
from gpuroom_agent.ledger.folder import ClaimsFolder, FolderError
from gpuroom_agent.ledger.outcome_files import UnsentOutcome, leave_outcome, remove_outcome
from gpuroom_agent.ledger.server_copies import read_server_copies
from gpuroom_core.errors import GpuroomError, NoRoom, RequestError
from gpuroom_core.placement.claim_keys import KEY_HEADER
from gpuroom_core.placement.claims import parse_request
from gpuroom_core.placement.request_words import describe_request
from gpuroom_core.wire import api

# The user waits for this at the end of each job.
_RELEASE_TIMEOUT_S = 1.5


class ServerClaimClient:
    def __init__(self, client: ApiClient, config: ConfigFile, warn: Callable[[str], None]) -> None:
        self._client, self._config, self._warn = client, config, warn
        self._has_warned = False

    def claim(self, request: api.ClaimRequest, own: OwnClaim) -> api.Grant:
        """Ask again with the same `own` while the grant is waiting. Raises NoRoom."""
        asked, conflicts = request, dict[str, str]()
        while True:
            asked_at = own.folder.clock()
            try:
                grant = self._ask(asked, own)
            except NoRoom:
                if not conflicts:
                    raise
                break
            if not (found := self._enter(own, request, grant, asked_at)):
                return grant
            conflicts |= found
            self.release(own, None)
            own.start_again()
            if not (others := [uuid for uuid in asked.uuids or () if uuid not in conflicts]):
                break
            asked = structs.replace(asked, uuids=others, wait=False)
        reasons = [f"No room for {describe_request(parse_request(request))} now.", *conflicts.values()]
        if not request.wait:
            raise NoRoom("no_room", reasons)
        return api.Grant(own.id, "waiting", api.to_datetime(own.folder.clock()), None, [], None, reasons)

    def renew(self, own: OwnClaim) -> api.Grant:
        """Renew a held claim, or register it if the server does not know it."""
        if own.server_url and (grant := self._renew_if_known(own)):
            return grant
        if own.claim is None:
            raise RequestError(404, "The server no longer knows this claim.")
        just_renewed = structs.replace(own.claim, expires_at=own.folder.clock() + own.claim.ttl_s)
        grant = self._call("POST", "claims/register", body=api.NodeClaim(own.secret, just_renewed))
        own.server_url = self._client.url
        return grant

    def give_up(self, own: OwnClaim) -> None:
        """The launch will start no job. A plain refusal has left nothing behind, so it costs no further request."""
        if own.claim or own.server_url or own.is_unanswered:
            self.release(own, None)

    def release(self, own: OwnClaim, outcome: api.Outcome | None) -> None:
        """If the server does not answer at once, the agent or this user's next command delivers the outcome."""
        user, claim_id, secret = own.claim.user if own.claim else None, own.id, own.secret
        own.remove_file()
        unsent = outcome and UnsentOutcome(self._client.url, claim_id, secret, own.folder.clock(), outcome, user)
        answered = threading.Event()

        def send() -> None:
            client = ApiClient(self._config)  # A renewal may still hang on the other connection.
            try:
                if unsent:
                    send_ended_run(client, unsent.as_request(unsent.ended_at))
                else:
                    client.call("DELETE", f"claims/{claim_id}", type(None), token=secret)
            except GpuroomError as error:
                if is_outage(error) or error.code == "rate_limited":
                    return
            answered.set()
            with contextlib.suppress(GpuroomError):
                self._send_postponed(client, own.folder)

        # No timeout of a socket covers a name lookup, or a server that answers a byte at a time.
        sender = threading.Thread(target=send, name="gpuroom release", daemon=True)
        with contextlib.suppress(RuntimeError):  # No thread can start while Python shuts down.
            sender.start()
            sender.join(_RELEASE_TIMEOUT_S)
        if unsent and not answered.is_set():
            self._postpone(unsent, own)

    def send_postponed(self) -> None:
        self._send_postponed(self._client, ClaimsFolder())

    def _send_postponed(self, client: ApiClient, folder: ClaimsFolder) -> None:
        outcomes = UnsentOutcomes(user_data_folder(self._config))
        for claim_id in outcomes.send_all(client.url, lambda run: send_ended_run(client, run), folder.clock()):
            remove_outcome(folder, claim_id)

    def _postpone(self, unsent: UnsentOutcome, own: OwnClaim) -> None:
        """On a machine that has never had a server, nothing is kept, because nobody would collect it."""
        is_expected = bool(own.server_url or self._config.url)
        with contextlib.suppress(FolderError):
            # Another user's private agent cannot read our files.
            is_expected |= not read_server_copies(own.folder, ()).writer_uids.isdisjoint((0, os.getuid()))
            if is_expected:
                leave_outcome(own.folder, unsent)
        with contextlib.suppress(GpuroomError, OSError):
            outcomes = UnsentOutcomes(user_data_folder(self._config))
            for claim_id in outcomes.drop_expired(unsent.ended_at):
                remove_outcome(own.folder, claim_id)
            if is_expected:
                outcomes.add(unsent)

    def _ask(self, request: api.ClaimRequest, own: OwnClaim) -> api.Grant:
        grant = self._renew_if_known(own, may_be_released=True) if own.server_url else None
        if grant is None:
            own.is_unanswered = True
            try:
                grant = self._call("POST", "claims", body=request, headers={KEY_HEADER: own.key})
            except GpuroomError as error:
                own.is_unanswered = is_outage(error)
                raise
            own.adopt(grant.id, grant.secret or "", self._client.url)
        if not grant.reasons:  # An earlier answer with the grant was lost.
            grant.reasons = [f"Chose {grant.node} GPU {','.join(gpu.label for gpu in grant.gpus)}."]
        return grant

    def _renew_if_known(self, own: OwnClaim, *, may_be_released: bool = False) -> api.Grant | None:
        try:
            return self._call("PUT", f"claims/{own.id}", token=own.secret)
        except RequestError as error:
            if error.status != 404 or (error.code == "claim_released" and not may_be_released):
                raise
            return None

    def _enter(self, own: OwnClaim, request: api.ClaimRequest, grant: api.Grant, asked_at: float) -> dict[str, str]:
        try:
            return enter_grant(own, request, grant, asked_at) if own.is_on_this_node else {}
        except FolderError as error:
            if not self._has_warned:
                self._warn(f"warning: {error} Until then, only the server knows this claim.")
            self._has_warned = True
            return {}

    def _call(self, method: str, route: str, **request: Any) -> api.Grant:
        return call_placement(self._client, method, route, api.Grant, **request)
