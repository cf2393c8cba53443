"""Authentication and access control."""

from typing import Literal
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from gpuroom_core.addresses import is_loopback
from gpuroom_core.errors import RequestError
from gpuroom_service.service import Service
from gpuroom_service.settings import Settings
from gpuroom_service.store.tokens import TokenInfo
from gpuroom_service.web.local_user import local_user
from gpuroom_service.web.rate_limit import RateLimit

# "secret": the route itself checks the bearer token against a claim's secret.
Need = Literal["nothing", "user", "agent", "user or agent", "admin", "secret"]
ANONYMOUS = TokenInfo("anonymous", "user", is_stored=False)

_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip", "via")
_TOKEN_HINTS = {
    "user": "Set GPUROOM_TOKEN; an admin makes one with `gpuroom token create NAME --role user`.",
    "agent": "Set GPUROOM_AGENT_TOKEN; an admin makes one with `gpuroom token create NAME --role agent`.",
    "admin": "Set GPUROOM_TOKEN; make one on the server with `gpuroom token create NAME --role admin`.",
    "secret": "Send the claim's secret as the bearer token.",
}


def presented_token(request: Request) -> str | None:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    return secret.strip() or None if scheme.lower() == "bearer" else None


def proven_users(request: Request, token_info: TokenInfo, settings: Settings) -> list[str]:
    """Who a request comes from: the name of a stored user token, and the owner of a socket on this machine."""
    client, server = request.scope.get("client"), request.scope.get("server")
    # Behind a proxy, every socket is the proxy's.
    is_direct = not (settings.public_url or any(name in request.headers for name in _PROXY_HEADERS))
    by_token = token_info.name if token_info.role == "user" and token_info.is_stored else None
    by_socket = local_user(client, server) if is_direct and client and server else None
    return list(dict.fromkeys(filter(None, (by_token, by_socket))))


class Access:
    def __init__(self, service: Service) -> None:
        self._token_cache, self._settings = service.token_cache, service.settings
        self._on_loopback = is_loopback(self._settings.host)
        public = urlsplit(self._settings.public_url or "")
        self._own_hosts = {name.lower() for name in (*self._settings.allowed_hosts, public.hostname) if name}
        self._rate = RateLimit(service.clock, per_s=1000, burst=3000)

    async def admit(self, request: Request, need: Need) -> TokenInfo | None:
        """Returns the caller's token info, or None if the route needs none or must check a claim's secret.

        Raises RequestError if access is denied.
        """
        if need == "nothing":
            return None
        secret, token_info = presented_token(request), None
        address = request.client.host if request.client else ""
        if secret is not None:
            token_info = self._token_cache.get_cached(secret)
        roles = need.split(" or ")
        # Reports have a limit for each node instead, since a whole cluster can sit behind one address.
        if not (token_info and need == "agent"):
            self._rate.spend(address, "this address")
        if need == "secret" and secret is not None and secret.startswith("gpr_claim_"):
            return None
        if secret is not None and token_info is None:
            token_info = await run_in_threadpool(self._token_cache.look_up, secret)
            if token_info is None and need != "secret":
                raise RequestError(401, f"The token is wrong or revoked. {_TOKEN_HINTS[roles[0]]}")
        if token_info and token_info.role in (*roles, "admin"):
            return token_info
        if "user" in roles and self._is_open(request):
            self._refuse_other_sites(request)
            return ANONYMOUS
        if token_info:
            raise RequestError(
                403, f"A token with the role '{token_info.role}' cannot do this. {_TOKEN_HINTS[roles[0]]}"
            )
        raise RequestError(401, f"This needs a token. {_TOKEN_HINTS[roles[0]]}")

    def _is_open(self, request: Request) -> bool:
        if self._settings.access == "auto" and any(name in request.headers for name in _PROXY_HEADERS):
            return False
        return self._settings.is_open

    def _refuse_other_sites(self, request: Request) -> None:
        """A web page in the user's browser can reach loopback too, directly or by DNS rebinding."""
        host, origin = request.headers.get("host", "localhost"), request.headers.get("origin")
        name = _host_name(f"//{host}")
        if self._on_loopback and not (is_loopback(name) or name in self._own_hosts):
            raise RequestError(
                403, "This server does not go by that host name. Add it to `allowed_hosts` in its config."
            )
        if origin is not None and origin.partition("://")[2] != host and _host_name(origin) not in self._own_hosts:
            raise RequestError(403, "Requests from other sites are refused. Behind a proxy, set `public_url`.")


def _host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
