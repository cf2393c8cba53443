"""Connect to the configured server."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from gpuroom.backends.http_client import HttpClient, Unreachable
from gpuroom.config.loading import DEFAULT_URL, data_folder, secret_from_environment
from gpuroom.config.schema import ConfigFile
from gpuroom_core.addresses import is_loopback
from gpuroom_core.errors import GpuroomError, NoRoom, RequestError
from gpuroom_core.wire.api import Gpus, Nodes, NodeView, Refused

T = TypeVar("T")

_PAGE_ITEMS = 10_000


def local_token_path(folder: Path, port: int) -> Path:
    """The file with an admin token for the account that runs the server. That account can open the database anyway."""
    return folder / f"local-token-{port}"


class ApiClient(HttpClient):
    def __init__(self, config: ConfigFile, token: str | None = None, timeout_s: float = 10) -> None:
        super().__init__(config.url or DEFAULT_URL, token or config.token, config.ca_file, timeout_s)
        self._config = config
        # All users of a node share the config file's token. If it is refused, the local admin token is tried.
        self._has_own_token = bool(token or secret_from_environment("GPUROOM_TOKEN"))

    def exchange(self, method: str, route: str, **request: Any) -> tuple[int, bytes]:
        status, content = super().exchange(method, route, **request)
        if (
            status in (401, 403)
            and not self._has_own_token
            and (local := self._local_token()) not in (None, self.token)
        ):
            self.token = local
            return super().exchange(method, route, **request)
        return status, content

    def pages(self, route: str, page: type[Any], query: Mapping[str, object] | None = None) -> Iterator[Any]:
        """Yield every item of a paged list. The list's field must have the same name as the route."""
        offset: int | None = 0
        while offset is not None:
            answer = self.call("GET", route, page, query={**(query or {}), "offset": offset, "limit": _PAGE_ITEMS})
            yield from getattr(answer, route)
            offset = answer.next_offset

    def nodes_with(self, uuids: Collection[str], default_name: str | None = None) -> list[NodeView]:
        """The nodes that have one of these GPUs. If none has, the node with the default name, if there is one."""
        names = {gpu.node for gpu in self.pages("gpus", Gpus) if gpu.uuid in uuids}
        wanted = sorted(names) or ([default_name] if default_name else [])
        return [node for name in wanted for node in self.pages("nodes", Nodes, {"node": name})]

    def _local_token(self) -> str | None:
        parts = urlsplit(self.url)
        if not is_loopback(parts.hostname or ""):
            return None
        try:
            return local_token_path(data_folder(self._config), parts.port or 0).read_text().strip()
        except (OSError, UnicodeError):
            return None


def connect_as_agent(config: ConfigFile) -> ApiClient:
    return ApiClient(config, secret_from_environment("GPUROOM_AGENT_TOKEN") or config.agent.token)


def is_outage(error: GpuroomError) -> bool:
    return isinstance(error, Unreachable) or (isinstance(error, RequestError) and error.status >= 500)


def call_placement(client: ApiClient, method: str, route: str, answer: type[T], **request: Any) -> T:
    """Like `call`, but a refusal raises NoRoom."""
    status, content = client.exchange(method, route, **request)
    if status == 409:
        refused = client.decode(200, content, Refused)
        raise NoRoom(refused.code, refused.reasons, refused.nodes_with_room)
    return client.decode(status, content, answer)
