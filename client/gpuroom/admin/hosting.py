"""Run a server in this process, optionally with an agent or a simulation that reports to it."""

import logging
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpuroom.backends.api_client import local_token_path
from gpuroom_agent.private_files import make_private_folder, write_private
from gpuroom_core.addresses import is_loopback
from gpuroom_core.errors import GpuroomError
from gpuroom_service.server import build_server, tune_process
from gpuroom_service.service import Service
from gpuroom_service.settings import Settings
from gpuroom_service.store.tokens import new_secret

log = logging.getLogger(__name__)


@contextmanager
def open_service(settings: Settings) -> Iterator[Service]:
    token, path = new_secret("local"), local_token_path(make_private_folder(settings.data_folder), settings.port)
    settings.fixed_tokens[token] = "admin"
    service = Service(settings)
    try:
        try:
            write_private(path, token.encode())
        except OSError as error:
            log.warning("Cannot write %s (%s), so admin commands need a token here too.", path, error.strerror)
        yield service
    finally:
        service.close()
        path.unlink(missing_ok=True)


def serve(service: Service, listener: socket.socket, reporter: Callable[[threading.Event], None] | None = None) -> None:
    """Serve until SIGINT or SIGTERM. `reporter` runs in its own thread until its event is set."""
    settings, server, stop = service.settings, build_server(service), threading.Event()

    def request_exit(*_: object) -> None:
        server.should_exit = True

    def run_reporter() -> None:
        try:
            (reporter or threading.Event.wait)(stop)
        finally:
            request_exit()

    # uvicorn raises the signal again after it stops. That must not end the process before the last report is stored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, request_exit)
    tune_process()
    service.start()
    thread = threading.Thread(target=run_reporter, name="reporter", daemon=True)
    thread.start()
    open_to = "this machine's users" if is_loopback(settings.host) else "all who can reach it"
    access = f"open to {open_to}" if settings.is_open else "a token is needed; `gpuroom token create` makes one"
    log.info("gpuroom is at %s (%s). Its data is in %s.", settings.own_url, access, service.database.name)
    server.run([listener])
    failed = not thread.is_alive()
    stop.set()
    thread.join(8)
    if failed:
        raise GpuroomError("The server stopped because its agent did. The log above has the cause.")
