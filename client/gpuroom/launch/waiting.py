"""Ask a backend for room, and wait for it if the user wants that."""

import contextlib
import time

from msgspec import structs

from gpuroom.backends.api_client import is_outage
from gpuroom.backends.backend import Backend
from gpuroom.terminal.messages import print_stderr
from gpuroom_core.errors import GpuroomError, NoRoom, RequestError
from gpuroom_core.units import MINUTE_S, format_duration
from gpuroom_core.wire import api

_FULL_QUEUE_PAUSE_S = 15
_RATE_LIMIT_PAUSE_S = 1
_PROGRESS_EVERY_S = 10 * MINUTE_S


def request_room(
    backend: Backend, request: api.ClaimRequest, wait_s: float | None, *, claim: bool
) -> api.Advice | api.Grant:
    if not claim and not wait_s:
        return backend.advise(request)
    request = structs.replace(request, wait=bool(wait_s))
    grant = _claim_with_retries(backend, request, wait_s or 0)
    if not grant.is_held:
        grant = _wait(backend, request, grant, wait_s or 0)
    if claim:
        return grant
    # A caller that wants no claim still needs one to wait in the queue. Release it here.
    backend.release(grant.id, None)
    return api.Advice(grant.node or "", grant.gpus, grant.cuda_visible_devices or "", grant.reasons)


def _claim_with_retries(backend: Backend, request: api.ClaimRequest, wait_s: float) -> api.Grant:
    """Request a claim. If the queue is full or the rate is limited, retry for up to `wait_s`."""
    started, printed = time.monotonic(), False
    while True:
        try:
            return backend.claim(request)
        except RequestError as error:
            # 512f7a3 sends no code, and with it a 429 nearly always means a full queue.
            queue_full = error.code != "rate_limited"
            pause_s = _FULL_QUEUE_PAUSE_S if queue_full else _RATE_LIMIT_PAUSE_S
            if error.status != 429 or time.monotonic() - started + pause_s > wait_s:
                raise
            if queue_full and not printed:
                print_stderr(f"Waiting for a place in the queue. {error}")
                printed = True
            backend.pause(pause_s)


def _wait(backend: Backend, request: api.ClaimRequest, grant: api.Grant, wait_s: float) -> api.Grant:
    started, printed_at, unreachable = time.monotonic(), 0.0, False
    print_stderr(f"Waiting. {grant.reasons[0]}", *grant.reasons[1:])
    try:
        while not grant.is_held:
            waited_s = time.monotonic() - started
            if waited_s >= wait_s:
                headline = f"Gave up after {format_duration(wait_s)}. {grant.reasons[0]}"
                raise NoRoom("no_room", [headline, *grant.reasons[1:]])
            if waited_s - printed_at >= _PROGRESS_EVERY_S:
                printed_at = waited_s
                print_stderr(f"Still waiting, after {format_duration(waited_s)}. {grant.reasons[0]}")
            pause_s = 2.0 if unreachable else max(grant.ask_again_seconds or 0, 1.0 if waited_s < MINUTE_S else 3.0)
            backend.pause(min(pause_s, wait_s - waited_s))
            try:
                grant, unreachable = _renew_or_claim(backend, request, grant), False
            except GpuroomError as error:
                # Falling back now would ignore the claims of the jobs that we are waiting for.
                if not is_outage(error) and getattr(error, "status", None) != 429:
                    raise
                if not unreachable:
                    print_stderr(f"warning: {error} Waiting for it to return.")
                unreachable = True
    except BaseException:
        with contextlib.suppress(GpuroomError):
            backend.release(grant.id, None)
        raise
    return grant


def _renew_or_claim(backend: Backend, request: api.ClaimRequest, grant: api.Grant) -> api.Grant:
    try:
        return backend.renew(grant.id)
    except RequestError as error:
        if error.status != 404:
            raise
        return backend.claim(request)
