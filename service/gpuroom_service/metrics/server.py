"""The service's own health, as Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, disable_created_metrics


class ServerMetrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.reports = Counter("gpuroom_reports", "Reports stored by this replica.", registry=registry)
        self.refusals = Counter("gpuroom_refusals", "Requests refused, by HTTP status.", ["status"], registry=registry)
        self.messages = Counter("gpuroom_messages", "Attempts to send alerts.", ["route", "result"], registry=registry)
        self.waiting_batches = Gauge("gpuroom_waiting_batches", "Batches not yet on disk.", registry=registry)
        self.unsent_notifications = Gauge(
            "gpuroom_unsent_notices", "Alert changes not yet delivered.", registry=registry
        )
        self.failing_recipients = Gauge(
            "gpuroom_failing_recipients", "Recipients that do not get their messages.", ["route"], registry=registry
        )
        self.journal_age_s = Gauge(
            "gpuroom_journal_age_seconds", "Age of the oldest history not yet packed into blocks.", registry=registry
        )
