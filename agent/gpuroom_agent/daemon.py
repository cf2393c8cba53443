"""The agent's main loop."""

import fcntl
import hashlib
import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from gpuroom_agent.drivers.nvidia.cards import NO_CARD, PCI_DEVICES, explain_missing_gpus
from gpuroom_agent.drivers.nvidia.limits import SLOW_START_NOTE
from gpuroom_agent.ledger.folder import ClaimsFolder
from gpuroom_agent.ledger.ledger_sync import LedgerSync
from gpuroom_agent.monitor import Monitor, Observation
from gpuroom_agent.private_files import make_private_folder
from gpuroom_agent.processes.oom_check import OomCheck
from gpuroom_agent.report_sender import ReportSender
from gpuroom_agent.reporter import Reporter
from gpuroom_agent.saved_state import load_state, save_state
from gpuroom_agent.saved_totals import SavedTotals, TotalsFile
from gpuroom_agent.schedulers.job_finder import JobFinder
from gpuroom_agent.sources.nvml import NvmlSource
from gpuroom_agent.sources.source import Source
from gpuroom_agent.spool import DEFAULT_LIMIT_BYTES, Spool
from gpuroom_core.errors import GpuroomError
from gpuroom_core.wire.api import EndedRun
from gpuroom_core.wire.report import WRONG_CLOCK_S, Batch, Reading, Receipt
from gpuroom_core.wire.scrubbing import without_commands

log = logging.getLogger(__name__)

_SAVE_EVERY_S = 60.0
_SAVE_PEAK_RATIO = 1.2
_POLL_S = 1.2  # The sampler writes every second, so an idle agent wakes only for those writes.


class AgentSettings(Struct):
    node: str
    data_folder: Path
    managed: bool = False
    hide_commands: bool = False
    spool_limit_bytes: int = DEFAULT_LIMIT_BYTES
    # False with an exporter, which can be on any machine. This one's claims, boot and clock are then not the node's.
    is_this_machine: bool = True
    simulated: bool = False
    pci_devices: Path = PCI_DEVICES


class Agent:
    def __init__(
        self,
        settings: AgentSettings,
        send: Callable[[Batch], Receipt],
        source: Source | None = None,
        send_run: Callable[[EndedRun], object] | None = None,
    ) -> None:
        """Without a `source`, it reads this machine's NVIDIA driver. `send_run` delivers the outcome of a job."""
        self._settings = settings
        # A node name can contain any character, so it is not safe as a folder name.
        name = hashlib.sha256(settings.node.encode()).hexdigest()[:12]
        kind = "agent" if settings.is_this_machine else "exporter"
        folder = make_private_folder(make_private_folder(settings.data_folder) / f"{kind}-{name}")
        self._lock = _lock_folder(folder, settings.node)
        self._state_path, self._totals_file = folder / "state.msgpack", TotalsFile(folder)
        totals = self._totals_file.load()
        state = load_state(self._state_path, settings.node, totals, is_this_machine=settings.is_this_machine)
        self._state = state
        find_jobs = None if source else JobFinder().poll
        source = source or NvmlSource(settings.node, state.boot_epoch_s, is_released=self._must_release_driver)
        self._monitor = Monitor(source, state.tracker, find_jobs=find_jobs)
        self._reporter = Reporter(settings.node, state.agent, simulated=settings.simulated)
        self._spool = Spool(folder / "spool", settings.spool_limit_bytes, state.dropped_reports)
        if totals and totals.unreported:
            self._spool.put(totals.unreported)
        self._sender = ReportSender(send, self._spool, source.now, state.clock_offset_s, self._after_report)
        copy_name = hashlib.sha256(os.fsencode(f"{os.getuid()} {folder.resolve()}")).hexdigest()[:12]
        self._ledger = LedgerSync(ClaimsFolder(), copy_name, send_run) if settings.is_this_machine else None
        self._oom_check, self._saved_at = OomCheck(), 0.0
        self._saved_essentials: object = None
        self._saved_peaks_bytes: dict[str, int] = {}
        self._problems: set[str] = set()

    def run(self, stop: threading.Event) -> None:
        """Report until `stop` is set or the source ends."""
        self._sender.start()
        has_other_news = self._ledger.has_changed if self._ledger else lambda: False
        try:
            for observation in self._monitor.observations(stop, _POLL_S, has_other_news):
                self._report(observation)
            if self._monitor.ready:
                self._report(self._monitor.take(), last=True)
        finally:
            self._monitor.close()
            self._sender.close()
            os.close(self._lock)

    def _must_release_driver(self) -> bool:
        return bool(self._sender.receipt and self._sender.receipt.release_driver)

    def _hides_commands(self) -> bool:
        return self._settings.hide_commands or bool(self._sender.receipt and self._sender.receipt.hide_commands)

    def _after_report(self, receipt: Receipt) -> None:
        if self._ledger:
            self._ledger.after_report(receipt, hide_commands=self._hides_commands())

    def _report(self, observation: Observation, *, last: bool = False) -> None:
        now, reading, sender = observation.at, observation.reading, self._sender
        reading.managed, reading.dropped_reports = self._settings.managed, self._spool.dropped
        if self._settings.is_this_machine:
            reading.clock_error_s = sender.clock_error_s
            if not self._must_release_driver():
                explain_missing_gpus(reading, self._settings.pci_devices)
        if not self._hides_commands():
            self._oom_check.mark(observation.endings, now)
        report = self._reporter.report(observation, last=last)
        report.ledger = self._ledger.take(reading.gpus) if self._ledger else None
        sender.post(without_commands(report) if self._hides_commands() else report)
        self._log_problems(reading)

        unreported = self._reporter.unreported_usage(now, sender.clock_offset_s)
        self._totals_file.save(SavedTotals(self._reporter.instance, self._state.tracker.jobs, unreported))
        self._save_if_needed(observation, last=last)

    def _save_if_needed(self, observation: Observation, *, last: bool) -> None:
        """Saving costs more than a report, so save at once only if a restart would lose something that matters."""
        gpus, offset_s = observation.reading.gpus, self._sender.clock_offset_s
        peaks_bytes = {process.id: process.peak_bytes or 0 for gpu in gpus for process in gpu.processes or ()}
        essentials = set(peaks_bytes), [gpu.fault for gpu in gpus], offset_s
        if (
            last
            or essentials != self._saved_essentials
            or observation.at - self._saved_at >= _SAVE_EVERY_S
            or any(peak > _SAVE_PEAK_RATIO * self._saved_peaks_bytes[key] for key, peak in peaks_bytes.items())
        ):
            self._state.clock_offset_s, self._state.dropped_reports = offset_s, self._spool.dropped
            self._state.instance = self._reporter.instance
            save_state(self._state_path, self._state)
            self._saved_at, self._saved_essentials, self._saved_peaks_bytes = observation.at, essentials, peaks_bytes

    def _log_problems(self, reading: Reading) -> None:
        problems = {f"GPU {gpu.device.label} is unhealthy: {gpu.fault}." for gpu in reading.gpus if gpu.fault}
        if reading.driver_fault:
            problems = {f"Cannot read the GPUs: {reading.driver_fault}. The agent keeps trying."}
        if NO_CARD.code in reading.driver_gap_codes:
            problems.add(f"There is nothing to read: {NO_CARD.fault.sentence}.")
        if self._monitor.slow_start and not self._monitor.ready:
            problems.add(SLOW_START_NOTE)
        if abs(reading.clock_error_s or 0) > WRONG_CLOCK_S:
            problems.add("This node's clock differs from the server's. Times are corrected; turn on NTP.")
        for problem in sorted(problems - self._problems):
            log.warning("%s", problem)
        if self._problems and not problems:
            log.info("All is well again.")
        self._problems = problems


def _lock_folder(folder: Path, node: str) -> int:
    descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise GpuroomError(f"An agent for the node '{node}' already runs here. One for each node is enough.") from None
    return descriptor
