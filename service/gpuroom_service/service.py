"""Assemble the parts of a server, and run its periodic background tasks."""

import logging
import threading
import time
from collections.abc import Callable

import sqlalchemy as sa

from gpuroom_core.errors import RequestError
from gpuroom_core.wire.api import EndedRun
from gpuroom_core.wire.report import Batch, Receipt
from gpuroom_service.cluster import liveness
from gpuroom_service.cluster.claims import ClaimService
from gpuroom_service.cluster.ingest import Ingest
from gpuroom_service.cluster.ooms import has_due_ooms, judge_due_ooms
from gpuroom_service.cluster.report_batcher import ReportBatcher
from gpuroom_service.metrics.server import ServerMetrics
from gpuroom_service.notify.address_book import AddressBook
from gpuroom_service.notify.deaths import Deaths
from gpuroom_service.notify.dispatcher import Dispatcher
from gpuroom_service.notify.recording import AlertRecorder
from gpuroom_service.notify.verdicts import Verdicts
from gpuroom_service.settings import Settings
from gpuroom_service.store.alert_history import records_to_judge
from gpuroom_service.store.database import UNAVAILABLE, Database, cause_of, fix_for
from gpuroom_service.store.facts import read_fact
from gpuroom_service.store.history import journal_age_s
from gpuroom_service.store.housekeeping import TICK_S, Housekeeping
from gpuroom_service.store.nodes import Node, NodeStore
from gpuroom_service.store.tokens import TokenCache, TokenInfo
from gpuroom_service.store.writer import WRITE_TIMEOUT_S, Writer, too_slow

log = logging.getLogger(__name__)

# After a failure to store reports, the server is not ready for this long. Then the load balancer may try it again.
_NOT_READY_AFTER_FAILURE_S = 10.0
_FINISH_SENDING_S = 4.0
# If the last heartbeat is older than this, the database is not responding.
_HEARTBEAT_LATE_S = 10.0


def unavailable(error: Exception) -> RequestError:
    fix = fix_for(error, "Try again shortly.")
    return RequestError(503, f"The server's database is unavailable: {cause_of(error)}. {fix}")


class Service:
    def __init__(
        self,
        settings: Settings,
        clock: Callable[[], float] = time.time,
        steady_clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.settings, self.clock = settings, clock
        self.address_book = book = AddressBook(settings)
        self.recorder = AlertRecorder(book)
        self.database = Database.open(settings.database_url, settings.data_folder, upgrade=True)
        if self.database.network_file_system:
            log.warning(
                "The database %s is on a network file system (%s). SQLite's WAL mode is not safe there, so gpuroom "
                "uses a slower mode, and a network fault can still damage the file. Stop the server, move the data "
                "folder to a local disk, and name it with --data. Or use PostgreSQL with --db.",
                self.database.name,
                self.database.network_file_system,
            )
        self.writer, self.nodes, self.metrics = Writer(self.database), NodeStore(), ServerMetrics()
        deaths = Deaths(settings.policy)
        self.ingest = Ingest(settings, self.database, self.nodes, self.recorder, deaths, self.metrics, clock)
        self.reports = ReportBatcher(self.ingest, self.writer, self.metrics)
        self.claims = ClaimService(
            self.database, self.writer, self.nodes, deaths, clock, hide_commands=settings.hide_commands
        )
        fixed = {secret: TokenInfo(role, role, is_stored=False) for secret, role in settings.fixed_tokens.items()}
        self.token_cache = TokenCache(self.database, fixed)
        self._verdicts = Verdicts(self.writer, book, clock, hide_commands=settings.hide_commands)
        self.dispatchers = [
            Dispatcher(route, book, self.writer, self.nodes, self._verdicts, self.metrics, clock)
            for route in settings.routes
        ]
        self._housekeeping = Housekeeping(self.writer, settings.retention, clock, steady_clock)
        self._heartbeat_at: float | None = None  # when the last heartbeat was written, unless one has failed since
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        try:
            self._write_heartbeat()
            self.writer.commit(lambda connection: self.recorder.catch_up(connection, self.nodes, clock()))
        except UNAVAILABLE as error:
            raise unavailable(error) from None

    def start(self) -> None:
        """Start the periodic tasks and the dispatchers in threads. Without this, the caller must run them."""
        self._spawn("periodic tasks", self.tick, threading.Event(), TICK_S)
        for dispatcher in self.dispatchers:
            self._spawn(dispatcher.route.label, dispatcher.start_due, self.recorder.new_wake_event(), 1.0)

    def close(self) -> None:
        self._stopping.set()
        self.recorder.wake()
        for thread in self._threads[1:]:
            thread.join(2)
        deadline = time.monotonic() + _FINISH_SENDING_S
        for dispatcher in self.dispatchers:
            dispatcher.close(max(0.0, deadline - time.monotonic()))
        self.writer.close()
        self.database.close()

    def receive(self, batch: Batch) -> Receipt:
        """For an agent in this same process."""
        try:
            return self.reports.submit(batch).result(WRITE_TIMEOUT_S)
        except UNAVAILABLE as error:
            raise unavailable(error) from None
        except TimeoutError:
            raise too_slow() from None

    def receive_run(self, run: EndedRun) -> None:
        """For an agent in this same process."""
        try:
            self.claims.record_ended_run(run)
        except UNAVAILABLE as error:
            raise unavailable(error) from None

    def is_simulated(self) -> bool:
        with self.database.read() as connection:
            return bool(read_fact(connection, "simulated"))

    def is_ready(self) -> bool:
        """Uses the last periodic heartbeat. A test write would let callers without a token keep the writer busy."""
        heartbeat_at = self._heartbeat_at
        return (
            heartbeat_at is not None
            and self.clock() - heartbeat_at < _HEARTBEAT_LATE_S
            and not self._refusing_reports()
            and not self.database.is_damaged
        )

    def tick(self) -> None:
        serving_since = self._write_heartbeat()
        with self.database.read() as connection:
            cluster, ooms_are_due = self.nodes.all(connection), has_due_ooms(connection, self.clock())
            oldest_age_s = journal_age_s(connection, self.clock())
            verdicts_are_due = bool(records_to_judge(connection, self.clock(), 1))
        if ooms_are_due:
            self.writer.commit(lambda connection: judge_due_ooms(connection, self.clock()))
        self._mark_down_nodes(cluster, serving_since)
        self.claims.pace_renewals(cluster)
        if verdicts_are_due:
            self._verdicts.judge_due()
        self._housekeeping.run(oldest_age_s, len(cluster))

    def _refusing_reports(self) -> bool:
        return self.ingest.failed_at is not None and self.clock() - self.ingest.failed_at < _NOT_READY_AFTER_FAILURE_S

    def _write_heartbeat(self) -> float:
        refusing = self._refusing_reports()
        try:
            since = self.writer.commit(lambda c: liveness.write_heartbeat(c, self.clock(), refusing_reports=refusing))
        except Exception:
            self._heartbeat_at = None
            raise
        self._heartbeat_at = self.clock()
        return since

    def _mark_down_nodes(self, cluster: list[Node], serving_since: float) -> None:
        now, policy = self.clock(), self.settings.policy
        names = [
            node.name
            for node in cluster
            if liveness.is_in_the_future(node, now) or liveness.newly_down(node, policy, serving_since, now)
        ]

        def change(connection: sa.Connection) -> None:
            locked = self.nodes.lock(connection, names).values()
            ahead = [node for node in locked if liveness.is_in_the_future(node, self.clock())]
            self.nodes.save(connection, [liveness.moved_to_now(node, now) for node in ahead])
            down = [node for node in locked if liveness.newly_down(node, policy, serving_since, now)]
            liveness.mark_down(connection, self.nodes, self.recorder, down, now)

        if names:
            self.writer.commit(change)

    def _spawn(
        self, name: str, periodic_task: Callable[[], object], wake_event: threading.Event, every_s: float
    ) -> None:
        def loop() -> None:
            logged_error = None
            while not self._stopping.is_set():
                wake_event.clear()
                try:
                    periodic_task()
                    logged_error = None
                except (*UNAVAILABLE, RequestError) as error:
                    if logged_error is None and not self._stopping.is_set():
                        logged_error = error if isinstance(error, RequestError) else unavailable(error)
                        log.warning("%s", logged_error)
                except Exception:
                    log.exception("The background task '%s' failed, and will run again.", name)
                wake_event.wait(every_s)

        self._threads.append(threading.Thread(target=loop, name=name, daemon=True))
        self._threads[-1].start()
