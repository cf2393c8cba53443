"""The demo: simulated nodes that report to a real server with a temporary data folder."""

import contextlib
import http.server
import shlex
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import click
from msgspec import structs

from gpuroom.admin.hosting import open_service, serve
from gpuroom.backends.api_client import local_token_path
from gpuroom.config.loading import DEFAULT_URL
from gpuroom.config.schema import ConfigFile
from gpuroom.config.server import build_settings
from gpuroom_agent.sources.simulation.cases import CLUSTER, EXIT_STATUSES
from gpuroom_agent.sources.simulation.node import SimulatedNode
from gpuroom_agent.sources.simulation.player import play_past, play_present
from gpuroom_agent.sources.simulation.probe_facts import simulated_facts
from gpuroom_core.errors import RequestError
from gpuroom_core.units import HOUR_S, MIB
from gpuroom_core.wire.api import Outcome
from gpuroom_core.wire.report import FORMAT_VERSION, Batch, Report
from gpuroom_service.server import listen
from gpuroom_service.service import Service
from gpuroom_service.settings import AlertRoute, Settings
from gpuroom_service.store.endings import record_run

_HISTORY_S = 2 * HOUR_S


def run_demo(**flags: Any) -> None:
    with tempfile.TemporaryDirectory(prefix="gpuroom-demo-") as folder, _simulated_chat() as route:
        settings = build_settings(ConfigFile(data=folder), (), None, **flags)
        # Ignore the environment: simulated data must not reach a real database or send real alerts.
        settings.database_url, settings.routes = None, (route,)
        listener = listen(settings)
        click.echo("Everything in this demo is simulated. Filling in two hours of history...", err=True)
        zero_at = int(time.time())
        nodes = [SimulatedNode(name, cards(), zero_at) for name, cards in CLUSTER.items()]
        _generate_history(Settings(settings.data_folder, routes=(route,)), nodes, zero_at - _HISTORY_S)
        with open_service(settings) as service:

            def deliver(report: Report) -> None:
                with contextlib.suppress(RequestError):
                    _deliver(service, [report])

            click.echo(_getting_started_text(settings), err=True)
            serve(service, listener, lambda stop: play_present(nodes, deliver, stop))


@contextlib.contextmanager
def _simulated_chat() -> Iterator[AlertRoute]:
    """A route to a receiver in this process, so that the history of alerts has messages. It discards them."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(min(MIB, int(self.headers.get("Content-Length", 0))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as receiver:
        threading.Thread(target=receiver.serve_forever, name="simulated chat", daemon=True).start()
        try:
            yield AlertRoute("webhook", f"http://127.0.0.1:{receiver.server_port}/", "simulated-chat")
        finally:
            receiver.shutdown()


def _generate_history(settings: Settings, nodes: Sequence[SimulatedNode], since: int) -> None:
    """Generate history by running the real server code with a clock that is set to past times."""
    now = float(since)
    service = Service(settings, lambda: now, lambda: now)

    def deliver(at: float, reports: list[Report]) -> None:
        nonlocal now
        now = at
        _deliver(service, reports)
        service.dispatchers[0].deliver_due()

    try:
        play_past(nodes, since, deliver)
    finally:
        service.close()


def _deliver(service: Service, reports: Sequence[Report]) -> None:
    """Store the reports, and record each job's outcome as `gpuroom run` would."""
    for report in reports:
        for ending in report.endings:
            process = ending.process
            process.identity = structs.replace(process.identity, claim_id=process.id)
            status, facts = EXIT_STATUSES[report.node], simulated_facts(report.node, ending)
            outcome = Outcome("simulated", status, process.age_s, process.peak_bytes, facts is not None, facts)
            run = partial(record_run, claim_id=process.id, user=process.identity.user, node=report.node)
            service.writer.commit(partial(run, outcome=outcome, now=ending.ended_at))
    for future in [service.reports.submit(Batch(FORMAT_VERSION, [report])) for report in reports]:
        future.result()


def _getting_started_text(settings: Settings) -> str:
    address = "" if settings.own_url == DEFAULT_URL else f"  export GPUROOM_URL={settings.own_url}\n"
    return (
        f"\nOpen {settings.own_url}, or try in another terminal:\n\n{address}"
        "  gpuroom status\n"
        "  gpuroom top --sort memory\n"
        "  gpuroom pick --any-node --mem 20G\n"
        "  gpuroom alerts\n"
        "  gpuroom alerts --since 1h\n"
        "  gpuroom silence --node 'sim-slow*' --dry-run\n"
        "  gpuroom why --user sim-detect\n"
        "  gpuroom why --user sim-vision --node sim-slow-climb\n"
        "  gpuroom job 4821\n"
        "  gpuroom usage --month\n\n"
        "To add a silence, you need the admin token:\n\n"
        f"  export GPUROOM_TOKEN=$(cat {shlex.quote(str(local_token_path(settings.data_folder, settings.port)))})\n"
    )
