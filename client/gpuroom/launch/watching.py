"""`gpuroom.watch()` and `%load_ext gpuroom`: the probe, in a process that `gpuroom run` did not start."""

import atexit
import os
import sys
import threading
import time
from typing import Any

import msgspec

from gpuroom.backends.local_node import read_once
from gpuroom.backends.run_records import RunRecord, save_run_record
from gpuroom.config.loading import load_config, node_name
from gpuroom.config.thresholds import build_policy
from gpuroom.launch.job_inspector import JobInspector, redacted
from gpuroom.terminal.job_result import print_failure
from gpuroom_agent.processes.accounts import my_name
from gpuroom_agent.processes.slurm import slurm_ids
from gpuroom_core.postmortem.case import Case
from gpuroom_core.postmortem.causes import CAUSES, MEMORY_VERDICTS
from gpuroom_core.postmortem.diagnosis import diagnose
from gpuroom_core.wire import api
from gpuroom_core.wire.probe import ProbeRecord
from gpuroom_core.wire.report import Gpu
from gpuroom_probe import install
from gpuroom_probe.records import Guard

_watcher: "_Watcher | None" = None


def watch() -> None:
    """Explain an OOM in this process, and warn of a leak inside PyTorch's cache. Call it once, at any time.

    In a notebook it explains each cell that fails. Under `gpuroom run` a script needs no such call, so it does nothing.
    """
    global _watcher
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    if _watcher is None and (shell or not install.is_installed()):
        _watcher = _Watcher(shell)


def load_ipython_extension(shell: Any) -> None:
    watch()


class _Watcher:
    def __init__(self, shell: Any) -> None:
        self._config, self._started_at, self._pid = load_config(), time.monotonic(), os.getpid()
        thresholds = build_policy(self._config.alerts).thresholds(node_name(self._config), my_name())
        self._inspector = JobInspector({}, thresholds, self._find_limit_bytes)
        self._gpus: list[Gpu] = []
        self._reader: threading.Thread | None = None
        if shell:
            shell.events.register("post_run_cell", self._after_cell)
        else:
            atexit.register(self._at_exit)  # before the probe's own, so that it runs after it
        install.install(self._on_record)

    def _on_record(self, record: dict[str, Any]) -> None:
        # A forked child has a copy of the inspector, whose lock another thread may have held at that moment.
        if os.getpid() == self._pid:
            self._inspector.add(msgspec.convert(record, ProbeRecord))

    def _find_limit_bytes(self, label: str, reserved_bytes: int) -> int | None:
        """The GPU's size. It is read once, on a thread of its own, because the driver can be slow."""
        if self._reader is None:
            self._reader = threading.Thread(target=self._read_gpus, daemon=True)
            self._reader.start()
        return next(
            (gpu.device.usable_bytes for gpu in self._gpus if label in (gpu.device.label, gpu.device.uuid)), None
        )

    def _read_gpus(self) -> None:
        with Guard("reading the GPUs"):
            self._gpus = read_once(node_name(self._config)).gpus

    def _after_cell(self, result: Any) -> None:
        if result is not None and result.error_in_exec is not None:
            install.report_error(result.error_in_exec, uncaught=True)
            self._explain(None)
        self._inspector.forget_failures()

    def _at_exit(self) -> None:
        if os.getpid() == self._pid:
            self._explain(1)

    def _explain(self, status: int | None) -> None:
        with Guard("explaining the error"):
            facts = redacted(self._inspector.facts())
            if facts.failure is None:
                return
            case = Case.of(None, status if facts.uncaught else None, facts=facts)
            cause, confidence = diagnose(case)
            verdict = CAUSES[cause][0]
            # Python has just printed the error, so only one about the GPU needs more words.
            if verdict not in ("not_memory", "unknown"):
                print_failure(case, cause, confidence)
            elif status is None or not facts.uncaught:
                return
            duration_s, now = time.monotonic() - self._started_at, api.to_datetime(time.time())
            run = api.Run(os.urandom(8).hex(), my_name(), "watch", 1, duration_s, None, verdict in MEMORY_VERDICTS, now)
            slurm = slurm_ids(os.environ)
            save_run_record(self._config, RunRecord(run, [self._pid], slurm.job, None, [], facts, slurm.alias))
