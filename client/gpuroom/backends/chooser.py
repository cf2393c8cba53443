"""Choose between the server and this node. No other module makes this choice.

The server answers if it can. This node answers a question about itself if the server is unreachable, or does not
know the node.
"""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from gpuroom.backends.api_client import is_outage
from gpuroom.backends.backend import Backend, DriverReader
from gpuroom.backends.http_client import Unreachable
from gpuroom.backends.server import ServerBackend
from gpuroom.config.loading import node_name
from gpuroom.config.schema import ConfigFile
from gpuroom.terminal.messages import print_stderr
from gpuroom_agent.ledger.folder import ClaimsFolder
from gpuroom_core.errors import GpuroomError, NoRoom
from gpuroom_core.wire.faults import Fault, sentence_of

if TYPE_CHECKING:
    from gpuroom.backends.local import LocalBackend

T = TypeVar("T")

_TIMEOUT_S = 5
# Longer than the server's database timeout. Otherwise the server could grant a claim after the client has timed out.
_LAUNCH_TIMEOUT_S = 10


class BackendChooser:
    def __init__(
        self,
        config: ConfigFile,
        *,
        warn: Callable[[str], None] = print_stderr,
        driver_fault: Fault | None = None,
        for_launch: bool = False,
        driver: DriverReader | None = None,
    ) -> None:
        """Pass `driver_fault` if it is already known, so that the driver is not queried again.

        With `for_launch`, it waits longer for a slow server. Pass `driver` if this process already reads the driver.
        """
        self.server = ServerBackend(config, _LAUNCH_TIMEOUT_S if for_launch else _TIMEOUT_S, warn)
        self.current: Backend = self.server  # the one that `ask` used last
        self.server_error: GpuroomError | None = None  # why `ask` did not use the server
        self._config, self._warn = config, warn
        self._driver_fault, self._driver = driver_fault, driver
        self._local: LocalBackend | None = None

    def ask(self, question: Callable[[Backend], T], node: str | None) -> T:
        """The server's answer, or else this node's. `node` is the node that the question names, if any."""
        try:
            answer = question(self.server)
        except GpuroomError as error:
            if not (self._server_cannot_answer(error) and self.is_this_node(node)):
                raise
            if fault := sentence_of(self._driver_fault) or self._open_local().driver_fault():
                raise _with_driver_fault(error, fault) from None
            self.current, self.server_error = self._open_local(), error
            self._warn(self.describe_fallback(error))
        else:
            self.current, self.server_error = self.server, None
            self.close()
            return answer
        return question(self.current)

    def ask_both(
        self, question: Callable[[Backend], T], node: str | None, *, server_optional: bool = False
    ) -> tuple[T | None, T | None]:
        """Returns this node's answer and the server's, for records that may be in either. Raises if neither answers.

        With `server_optional`, every error of the server is ignored without a warning.
        """
        own = question(self._open_local()) if self.is_this_node(node) else None
        try:
            return own, question(self.server)
        except GpuroomError as error:
            if server_optional:
                return own, None
            if own is None or not self._server_cannot_answer(error):
                raise
            if self._expects_server(error):
                self._warn(f"warning: {error} Only this machine's own records are used.")
            return own, None

    def own_records(self) -> Backend:
        """For a question that only this user's own records can answer."""
        return self._open_local()

    def describe_fallback(self, error: GpuroomError) -> str:
        note = "Reading this machine's driver directly, so no neighbour's history is known."
        if self._config.routes:
            note += " No alert is sent on the config's [[routes]], because only a server does that."
        if self._expects_server(error):
            return f"warning: {error} {note} Some of the server's claims and drains may be unknown too."
        return f"No server. {note}"

    def is_this_node(self, node: str | None) -> bool:
        return node in (None, node_name(self._config), os.uname().nodename)

    def close(self) -> None:
        """Stop reading the driver. A later question starts it again."""
        if self._local:
            self._local.close()

    def _open_local(self) -> "LocalBackend":
        if self._local is None:
            # This imports the tracker, and `pick` must not wait for that when the server answers.
            from gpuroom.backends.local import LocalBackend
            from gpuroom.backends.local_node import open_local_monitor

            def open_monitor(node: str) -> DriverReader:
                return self._driver or open_local_monitor(node)

            self._local = LocalBackend(self._config, open_monitor, ClaimsFolder())
        return self._local

    @staticmethod
    def _server_cannot_answer(error: GpuroomError) -> bool:
        return is_outage(error) or error.code == "unknown_node"

    def _expects_server(self, error: GpuroomError) -> bool:
        """If no server is configured and none answers at the default address, that is normal."""
        return bool(self._config.url) or not isinstance(error, Unreachable)


def _with_driver_fault(server_error: GpuroomError, driver_fault: str) -> GpuroomError:
    if isinstance(server_error, NoRoom):
        fault = f"This machine's GPUs cannot be read: {driver_fault}."
        return NoRoom(
            server_error.code, [*server_error.reasons, fault, "`gpuroom pick --any-node` chooses among all nodes."]
        )
    error = GpuroomError(
        f"{server_error} Nor can this machine's GPUs be read: {driver_fault}. `gpuroom demo` needs neither."
    )
    error.code = server_error.code
    return error
