"""Listen and serve."""

import asyncio
import errno
import gc
import resource
import socket
import ssl
import sys
from functools import partial
from typing import cast

import uvicorn

from gpuroom_core.errors import GpuroomError
from gpuroom_service.service import Service
from gpuroom_service.settings import Settings
from gpuroom_service.web.app import create_app
from gpuroom_service.web.gathering import Gathering, GatheringProtocol, GatheringServer

_MAX_OPEN_FILES = 65536


def listen(settings: Settings) -> socket.socket:
    """Bind the port first, so that nothing has changed if it is in use.

    Replaces port 0 in `settings` with the real one.
    """
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=4096)
    except (OSError, UnicodeError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise GpuroomError(
                f"Port {settings.port} is in use. gpuroom may be running already; if not, choose another with --port."
            ) from None
        raise GpuroomError(
            f"Cannot listen on {settings.host}:{settings.port}: {error}. Check --host and --port."
        ) from None
    settings.port = listener.getsockname()[1]
    return listener


def build_server(service: Service) -> uvicorn.Server:
    """Call its `run([listener])`."""
    settings, gathering = service.settings, Gathering(service.reports.is_busy)
    config = uvicorn.Config(
        create_app(service),
        log_config=None,
        log_level="warning",
        access_log=False,
        lifespan="off",
        http=cast(type[asyncio.Protocol], partial(GatheringProtocol, gathering)),
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=65,  # Agents keep their connection between reports.
        timeout_graceful_shutdown=3,
        backlog=4096,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    try:
        config.load()
    except (OSError, ssl.SSLError) as error:
        raise GpuroomError(
            f"Cannot use the TLS certificate and key: {error.strerror}. Both must be PEM files."
        ) from None
    return GatheringServer(config, gathering)


def tune_process() -> None:
    """Tune the limits and the interpreter for a process whose main work is the server."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _MAX_OPEN_FILES and sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _MAX_OPEN_FILES), hard))
    # The writer releases the GIL at every SQL statement, and must get it back quickly while a scrape is rendered.
    sys.setswitchinterval(0.0005)
    gc.freeze()
    # Every node's state is replaced within seconds, so even the youngest generation contains the whole cluster.
    # Collecting it stops all threads, for 0.1 s at 10,000 GPUs. Requests leave few reference cycles, so collect rarely.
    gc.set_threshold(150_000, 20, 100)
