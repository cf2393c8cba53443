"""Where claims are taken: the server, or files on this machine."""

import time
from typing import Protocol, TypeVar

from gpuroom.backends.api_client import ApiClient
from gpuroom.errors import NoRoom
from gpuroom_core.wire import api

T = TypeVar("T")


class Backend(Protocol):
    def advise(self, request: api.ClaimRequest) -> api.Advice: ...

    def claim(self, request: api.ClaimRequest) -> api.Grant: ...

    def renew(self, claim_id: str) -> api.Grant: ...

    def release(self, claim_id: str, outcome: api.Outcome | None) -> None: ...

    def pause(self, seconds: float) -> None:
        """Let time pass before asking again."""

    def close(self) -> None:
        """No more placing will be asked for; renewing and releasing still work."""


class ServerBackend:
    def __init__(self, client: ApiClient) -> None:
        self._client = client
        self._secret: str | None = None

    def advise(self, request: api.ClaimRequest) -> api.Advice:
        query = {
            name: getattr(request, name) for name in ("mem", "count", "node", "model", "policy", "outside_allocation")
        }
        query["uuids"] = None if request.uuids is None else ",".join(request.uuids)
        return self._decode(self._client.exchange("GET", "advice", query=query), api.Advice)

    def claim(self, request: api.ClaimRequest) -> api.Grant:
        grant = self._decode(self._client.exchange("POST", "claims", body=request), api.Grant)
        self._secret = grant.secret
        return grant

    def renew(self, claim_id: str) -> api.Grant:
        return self._decode(self._client.exchange("PUT", f"claims/{claim_id}", token=self._secret), api.Grant)

    def release(self, claim_id: str, outcome: api.Outcome | None) -> None:
        method, route = ("POST", f"claims/{claim_id}/outcome") if outcome else ("DELETE", f"claims/{claim_id}")
        self._client.call(method, route, type(None), body=outcome, token=self._secret)

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def close(self) -> None:
        pass

    def _decode(self, answer: tuple[int, bytes], kind: type[T]) -> T:
        if answer[0] == 409:
            refused = self._client.decode(200, answer[1], api.Refused)
            raise NoRoom(refused.code, refused.reasons)
        return self._client.decode(*answer, kind)
