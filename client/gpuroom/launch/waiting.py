"""Ask a desk for room, and wait for it if told to."""

import contextlib
import time
from collections.abc import Callable

from msgspec import structs

from gpuroom.connection import is_outage
from gpuroom.errors import NoRoom
from gpuroom.launch.desk import Desk
from gpuroom_core import api
from gpuroom_core.errors import GpuroomError, RequestError
from gpuroom_core.units import MINUTE_S, format_duration

_FULL_QUEUE_PAUSE_S = 15
_SAY_EVERY_S = 10 * MINUTE_S


def obtain(
    desk: Desk, request: api.ClaimRequest, wait_s: float | None, say: Callable[..., None], *, claim: bool
) -> api.Advice | api.Grant:
    if not claim and not wait_s:
        return desk.advise(request)
    request = structs.replace(request, wait=bool(wait_s))
    grant = _join(desk, request, wait_s or 0, say)
    if wait_s and grant.state == "waiting":
        grant = _wait(desk, request, grant, wait_s, say)
    if claim:
        return grant
    # Even a caller that wants no claim waits its turn.
    desk.release(grant.id, None)
    return api.Advice(grant.node or "", grant.gpus, grant.cuda_visible_devices or "", grant.reasons)


def _join(desk: Desk, request: api.ClaimRequest, wait_s: float, say: Callable[..., None]) -> api.Grant:
    """One who waits for room also waits for a place in the queue."""
    started, said = time.monotonic(), False
    while True:
        try:
            return desk.claim(request)
        except RequestError as error:
            if error.status != 429 or time.monotonic() - started + _FULL_QUEUE_PAUSE_S > wait_s:
                raise
            if not said:
                say(f"Waiting for a place in the queue. {error}")
            said = True
            desk.pause(_FULL_QUEUE_PAUSE_S)


def _wait(
    desk: Desk, request: api.ClaimRequest, grant: api.Grant, wait_s: float, say: Callable[..., None]
) -> api.Grant:
    started, said_at, away = time.monotonic(), 0.0, False
    say(f"Waiting. {grant.reasons[0]}", *grant.reasons[1:])
    try:
        while grant.state == "waiting":
            waited_s = time.monotonic() - started
            if waited_s >= wait_s:
                headline = f"Gave up after {format_duration(wait_s)}. {grant.reasons[0]}"
                raise NoRoom("no_room", [headline, *grant.reasons[1:]])
            if waited_s - said_at >= _SAY_EVERY_S:
                said_at = waited_s
                say(f"Still waiting, after {format_duration(waited_s)}. {grant.reasons[0]}")
            pause_s = 2.0 if away else max(grant.ask_again_seconds or 0, 1.0 if waited_s < MINUTE_S else 3.0)
            desk.pause(min(pause_s, wait_s - waited_s))
            try:
                grant, away = _ask_again(desk, request, grant), False
            except GpuroomError as error:
                # Falling back now would ignore the claims of the jobs that we are waiting for.
                if not is_outage(error) and getattr(error, "status", None) != 429:
                    raise
                if not away:
                    say(f"warning: {error} Waiting for it to return.")
                away = True
    except BaseException:
        with contextlib.suppress(GpuroomError):
            desk.release(grant.id, None)
        raise
    return grant


def _ask_again(desk: Desk, request: api.ClaimRequest, grant: api.Grant) -> api.Grant:
    try:
        return desk.renew(grant.id)
    except RequestError as error:
        if error.status != 404:
            raise
        return desk.claim(request)
