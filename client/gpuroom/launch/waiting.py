"""Ask a backend for room, and wait for it if the user wants that."""

import contextlib
import time

from msgspec import structs

from gpuroom.backends.api_client import is_outage
from gpuroom.backends.backend import Backend
from gpuroom.backends.own_claim import OwnClaim
from gpuroom.terminal.messages import print_stderr
from gpuroom_agent.ledger.folder import FolderError
from gpuroom_agent.ledger.server_copies import DRAINS_KEPT_S, read_server_copies
from gpuroom_core.errors import GpuroomError, NoRoom, RequestError
from gpuroom_core.placement.request_words import describe_other_nodes
from gpuroom_core.units import MINUTE_S, format_duration
from gpuroom_core.wire import api

_FULL_QUEUE_PAUSE_S = 15
_RATE_LIMIT_PAUSE_S = 1
_RETRY_PAUSE_S = 2.0
_PROGRESS_EVERY_S = 10 * MINUTE_S
# Long enough for a restart of the server, and shorter than the life of the waiting claim's file.
_LEAVE_SERVER_AFTER_S = 10


class Waiter:
    """What a launch does while it waits. `pause` may raise an exception, which ends the wait."""

    def show(self, headline: str, *reasons: str) -> None:
        print_stderr(headline, *reasons)

    def pause(self, backend: Backend, seconds: float) -> None:
        backend.pause(seconds)


class RoomRequest:
    """One launch's wait. If the server goes away, it continues on this node, with the same place and deadline."""

    def __init__(self, own: OwnClaim, wait_s: float | None, waiter: Waiter) -> None:
        self._waiter = waiter
        self._own, self._wait_s, self._started_at = own, wait_s or 0, time.monotonic()

    def claim(self, backend: Backend, request: api.ClaimRequest) -> api.Grant:
        request = structs.replace(request, wait=bool(self._wait_s))
        grant = self._join_queue(backend, request)
        return grant if grant.is_held else self._wait(backend, request, grant)

    def _waited_s(self) -> float:
        return time.monotonic() - self._started_at

    def _join_queue(self, backend: Backend, request: api.ClaimRequest) -> api.Grant:
        """If the queue is full or the rate is limited, retry for as long as the user wants to wait."""
        printed = False
        while True:
            try:
                return backend.claim(request, self._own)
            except RequestError as error:
                # 512f7a3 sends no code, and with it a 429 nearly always means a full queue.
                queue_full = error.code != "rate_limited"
                pause_s = _FULL_QUEUE_PAUSE_S if queue_full else _RATE_LIMIT_PAUSE_S
                if error.status != 429 or self._waited_s() + pause_s > self._wait_s:
                    raise
                if queue_full and not printed:
                    self._waiter.show(f"Waiting for a place in the queue. {error}")
                    printed = True
                self._waiter.pause(backend, pause_s)

    def _wait(self, backend: Backend, request: api.ClaimRequest, grant: api.Grant) -> api.Grant:
        printed_at_s, failing_since_s, is_failing = self._waited_s(), self._waited_s(), False
        has_warned = False
        self._waiter.show(f"Waiting. {grant.reasons[0]}", *grant.reasons[1:])
        while not grant.is_held:
            waited_s = self._waited_s()
            if waited_s >= self._wait_s:
                headline = f"Gave up after {format_duration(self._wait_s)}. {grant.reasons[0]}"
                nodes = _nodes_with_room(backend, request)
                raise NoRoom("no_room", [headline, *grant.reasons[1:], *describe_other_nodes(nodes)], nodes)
            if waited_s - printed_at_s >= _PROGRESS_EVERY_S:
                printed_at_s = waited_s
                self._waiter.show(f"Still waiting, after {format_duration(waited_s)}. {grant.reasons[0]}")
            pause_s = max(grant.ask_again_seconds or 0, 1.0 if waited_s < MINUTE_S else 3.0)
            self._waiter.pause(backend, min(_RETRY_PAUSE_S if is_failing else pause_s, self._wait_s - waited_s))
            failing_since_s = failing_since_s if is_failing else self._waited_s()
            try:
                grant, is_failing, has_warned = backend.claim(request, self._own), False, False
            except GpuroomError as error:
                if not (is_outage(error) or isinstance(error, FolderError) or getattr(error, "status", None) == 429):
                    raise
                if is_outage(error) and self._can_decide_here():
                    # The outage is reported when this node takes over, so a warning here would say it twice.
                    if self._waited_s() - failing_since_s > _LEAVE_SERVER_AFTER_S:
                        raise
                elif not has_warned:
                    print_stderr(f"warning: {error} The request keeps waiting.")
                    has_warned = True
                is_failing = True
        return grant

    def _can_decide_here(self) -> bool:
        """Only with an agent's copy. Without one, the claims and drains that we wait for may be on the server alone."""
        with contextlib.suppress(FolderError):
            age_s = read_server_copies(self._own.folder, ()).age_s
            return self._own.is_on_this_node and age_s is not None and age_s < DRAINS_KEPT_S
        return False


def _nodes_with_room(backend: Backend, request: api.ClaimRequest) -> list[str]:
    """Only a refusal names them, and a waiting claim gets none."""
    try:
        backend.advise(request)
    except GpuroomError as error:
        return error.nodes_with_room if isinstance(error, NoRoom) else []
    return []
